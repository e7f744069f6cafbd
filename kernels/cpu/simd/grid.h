#pragma once

// Rounds floats onto a SumGrid, a vector at a time, and turns its sums back into floats.

#include "kernels/cpu/simd/staging.h"

namespace plait::cpu {
namespace {

using UnalignedLongs [[gnu::aligned(8), gnu::may_alias]] = Longs;

// out += x, or out = x.
inline void sum_into(const std::int64_t* x, std::int64_t* out, Index count, bool accumulate) {
  Index i = 0;
  for (; i + lanes / 2 <= count; i += lanes / 2) {
    const auto terms = load<Longs>(x + i);
    *reinterpret_cast<UnalignedLongs*>(out + i) = accumulate ? load<Longs>(out + i) + terms : terms;
  }
  for (; i < count; ++i) out[i] = accumulate ? out[i] + x[i] : x[i];
}

class VectorGrid {
 public:
  explicit VectorGrid(const SumGrid& grid)
      : grid_(grid),
        steps_per_unit_(grid.steps_per_unit),
        quick_limit_(grid ? std::min(grid.limit, roundable / grid.steps_per_unit) : 0) {}

  // As integers, magnitudes have the order of their floats, and NaN is above them all.
  static Ints larger_magnitude(Ints largest, Floats x) {
    const Ints magnitude = Ints(x) & 0x7fffffff;
    return largest > magnitude ? largest : magnitude;
  }
  bool is_quick(Ints largest) const {
    return !any_sign_bit(Floats(Ints(splat(quick_limit_)) - 1 - largest));
  }

  // sums[lane] += leaves[lane]. Their magnitudes must pass `is_quick`.
  void add_quickly(Floats leaves, std::int64_t* sums) const {
    Longs steps[2];
    round_to_longs(leaves * steps_per_unit_, steps);
    reinterpret_cast<UnalignedLongs*>(sums)[0] += steps[0];
    reinterpret_cast<UnalignedLongs*>(sums)[1] += steps[1];
  }

  [[gnu::noinline]] void add_one_by_one(const float* leaves, std::int64_t* sums,
                                        Index count) const {
    for (Index i = 0; i < count; ++i) sums[i] += grid_.steps(leaves[i]);
  }

  void add_row(const float* leaves, std::int64_t* sums, Index count) const {
    Ints largest = {};
    for_vectors(count, [&](auto part) { largest = larger_magnitude(largest, part.read(leaves)); });
    const Index quick = is_quick(largest) ? count / lanes * lanes : 0;
    for (Index i = 0; i < quick; i += lanes) add_quickly(load(leaves + i), sums + i);
    if (quick < count) add_one_by_one(leaves + quick, sums + quick, count - quick);
  }

  // The sum of leaf(part) over a row. The grid's limit must be at most `roundable` steps, or a leaf
  // that is in range could be reported as out of it.
  template <class Leaf>
  [[gnu::always_inline]] std::int64_t sum_of(Index count, Leaf leaf) const {
    Ints largest = {};
    Longs sums = {};
    for_vectors(count, [&, scale = steps_per_unit_](auto part) {
      const Floats leaves = part.padded(leaf(part), 0);
      largest = larger_magnitude(largest, leaves);
      Longs steps[2];
      round_to_longs(leaves * scale, steps);
      sums += steps[0] + steps[1];
    });
    if (!is_quick(largest)) return grid_.steps(infinity);
    std::int64_t sum = 0;
    for (int lane = 0; lane < lanes / 2; ++lane) sum += sums[lane];
    return sum;
  }

 private:
  const SumGrid& grid_;
  float steps_per_unit_;
  float quick_limit_;  // Leaves below it are in range, and `round_to_longs` takes them.
};

// For sums that several workers add to.
inline void add_atomically(std::int64_t& sum, std::int64_t term) {
  __atomic_fetch_add(&sum, term, __ATOMIC_RELAXED);
}

void run(const kernel::AddLeaves& k, const Context& context) {
  const VectorGrid grid(k.grid);
  for_rows(context.team, k.x.rows, k.x.columns, [&](Index r, const Worker& worker) {
    grid.add_row(Staging(worker).read(k.x, r), k.out.row<std::int64_t>(r), k.x.columns);
  });
}

inline void round_sums(const kernel::RoundSums& k, Index row, const Worker& worker) {
  Staging rows(worker);
  const std::int64_t* sums = k.sums.row<std::int64_t>(row);
  float* out = rows.write(k.out, row);
  for_vectors(k.out.columns, [=, step = 1 / k.steps_per_unit](auto part) {
    part.write(out, read_as_floats(part, sums) * step);
  });
}

void run(const kernel::RoundSums& k, const Context& context) {
  for_rows(context.team, k.out.rows, k.out.columns,
           [&](Index r, const Worker& worker) { round_sums(k, r, worker); });
}

}  // namespace
}  // namespace plait::cpu
