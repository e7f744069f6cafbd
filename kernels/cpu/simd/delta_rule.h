#pragma once

#include "kernels/cpu/simd/staging.h"
#include "kernels/cpu/simd/tiles.h"
#include "kernels/delta_rule_steps.h"

namespace plait::cpu {
namespace {

// A Block for kernels/delta_rule_steps.h, in a worker's scratch.
class ScratchBlock {
 public:
  using Matrix = cpu::Matrix;

  explicit ScratchBlock(const Worker& worker) : worker_(worker) {}

  // An odd number of cache lines to a row keeps a column's elements in different sets of the cache.
  Matrix take(int rows, int columns) { return take_from(worker_, rows, columns); }

  static void load(const Tensor& x, const Region& region, Matrix out) {
    copy_padded(x.slice(region), out);
  }
  static void store(Matrix x, const Tensor& whole, const Region& region) {
    const Tensor out = whole.slice(region);
    round_into(out, x);
    for (Index r = 0; out.type == DType::f32 && r < out.rows; ++r) {
      std::copy_n(x.row(r), out.columns, out.row<float>(r));
    }
  }

  static void for_each(int count, const auto& visit) {
    for (int index = 0; index < count; ++index) visit(index);
  }
  static void for_parts(int rows, int columns, const auto& visit) {
    for (int r = 0; r < rows; ++r) for_vectors(columns, [&](auto part) { visit(r, part); });
  }
  static void sum_rows(int rows, int columns, const auto& term, const auto& use) {
    for (int r = 0; r < rows; ++r)
      use(r, sum_of(columns, [&](auto part) { return term(r, part); }));
  }

  [[gnu::noinline]] void multiply(delta_rule_steps::Form form, Matrix a, Matrix b, Matrix out,
                                  int rows, int columns, int depth, bool accumulate) const {
    using enum delta_rule_steps::Form;
    if (form == a_bt) {
      Worker rest = worker_;
      const Matrix stored = std::exchange(b, take_from(rest, depth, columns));
      transpose_padded(stored, b, columns, depth);
    }
    const Factor left = form == at_b ? as_transposed_factor(a) : as_factor(a);
    multiply_padded({left, b, depth, out, accumulate ? out : Matrix{}}, rows, columns);
  }

 private:
  static Matrix take_from(Worker& worker, int rows, int columns) {
    return take_matrix(worker, rows, (divide_up(columns, cache_line) | 1) * cache_line);
  }

  Worker worker_;
};

template <template <class> class Pass>
void run_delta_rule(const auto& k, const kernel::DeltaRule& rule, const Context& context) {
  const Index units = rule.sequences.samples * rule.key_heads;
  const auto cycles = static_cast<Index>(k.flops() / 32 / units);
  for_rows(context.team, units, cycles, [&](Index unit, const Worker& worker) {
    ScratchBlock block(worker);
    Pass<ScratchBlock>(block, k, unit).run();
  });
}

void run(const kernel::DeltaRule& k, const Context& context) {
  run_delta_rule<delta_rule_steps::Forward>(k, k, context);
}

void run(const kernel::DeltaRuleBackward& k, const Context& context) {
  run_delta_rule<delta_rule_steps::Backward>(k, k.forward, context);
}

}  // namespace
}  // namespace plait::cpu
