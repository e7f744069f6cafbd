// The kernels on a grid. Where it can, a case takes numbers whose leaves fp32 holds exactly, and a
// grid so coarse that its rounding shows. Then every bit of the result is known.

#include <cmath>

#include <fmt/format.h>

#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

SumGrid coarse_grid(CaseBuilder& b) { return b.grid(4); }
SumGrid fine_grid(CaseBuilder& b) { return b.grid(0x1p40F); }

void add_products(CaseBuilder& b, const char* form, bool transpose_a, bool transpose_b) {
  const auto product = [&](int rows, int columns, int depth, Leaves leaves, bool accumulate) {
    return Matmul{.a = transpose_a ? b.eighths(depth, rows) : b.eighths(rows, depth),
                  .transpose_a = transpose_a,
                  .b = transpose_b ? b.eighths(columns, depth) : b.eighths(depth, columns),
                  .transpose_b = transpose_b,
                  .out = b.steps(rows, columns),
                  .accumulate = accumulate,
                  .grid = coarse_grid(b),
                  .leaves = leaves};
  };
  const auto add = [&](const char* options, const Matmul& k) -> KernelCase& {
    KernelCase& added = b.add(fmt::format("grid,{},{}", form, options), k);
    added.tolerance = 0;
    return added;
  };
  add("short_leaves", product(b.width(37), b.width(53), b.width(29), {.size = 6}, false));
  add("one_row", product(1, b.width(67), b.width(139), {.size = 64}, true));
  add("periods", product(b.width(7), b.width(21), b.width(301),
                         {.size = 40, .period = 99, .first = 80}, true));
  if (b.storage() == Storage::round) {
    add("several_blocks", product(136, 72, 16, {.size = 8}, false));
  } else if (b.storage() == Storage::strided) {
    add("deep", product(13, 147, 1301, {.size = 256, .period = 333}, false)).large = true;
  }

  const auto add_rounded = [&](const char* options, int rows, int columns, int depth) {
    Matmul k = product(rows, columns, depth, {.size = 24}, false);
    k.out = b.output(rows, columns);
    add(options, k).large = rows > 1000;
  };
  add_rounded("rounded", b.width(37), b.width(53), b.width(139));
  if (b.storage() == Storage::strided) add_rounded("rounded,several_pieces", 3301, 277, 29);

  Matmul k = product(b.width(7), b.width(21), b.width(13), {.size = 4}, false);
  k.grid.steps_per_unit = 0x1p55F;
  k.grid.limit = 8;
  add("beyond_a_double", k);
  k = product(b.width(7), b.width(21), b.width(13), {.size = 4}, false);
  k.grid.limit = 0.75;
  add("out_of_range", k);
}

void add_row_sums(CaseBuilder& b) {
  const int width = b.width(139);
  for (const bool accumulate : {false, true}) {
    const char* options = accumulate ? "grid,accumulate" : "grid,overwrite";
    b.add(options, ColumnSum{b.eighths(531, width), b.steps(1, width), accumulate, coarse_grid(b)})
        .tolerance = 0;
    const Tensor ids = b.ids(301, [](Index r) { return r * r % 23 % 19; });
    b.add(options, EmbedBackward{ids, 4, b.eighths(301, width), b.steps(13, width), accumulate, 6,
                                 coarse_grid(b)})
        .tolerance = 0;
  }
  b.add("grid", AddLeaves{b.eighths(5, width), b.steps(5, width), coarse_grid(b)}).tolerance = 0;
  for (const double bad : {double{NAN}, -HUGE_VAL, 1024.0}) {
    const auto one_bad = [=](Index r, Index c) { return r == 3 && c == 17 ? bad : 1.0; };
    b.add(fmt::format("grid,{}", bad),
          ColumnSum{b.matrix(b.type(), 5, width, one_bad), b.steps(1, width), true, coarse_grid(b)})
        .tolerance = 0;
  }
  b.add("int64", Copy{b.steps(5, width, 0x1p50), b.steps(5, width, 0x1p50), true}).tolerance = 0;
  b.add("wide", RoundSums{b.steps(67, width, 0x1p62), 0x1p40F, b.output(67, width)}).tolerance = 0;
}

void add_norms(CaseBuilder& b) {
  constexpr int rows = 67;
  const int width = b.width(75);
  for (const bool accumulate : {false, true}) {
    const Normalize forward{NormKind::layer,
                            1e-2F,
                            b.input(rows, width),
                            b.input(1, width, 0.5, 1),
                            {},
                            b.output(rows, width),
                            b.matrix(DType::f32, rows, 2)};
    b.run_before(forward);
    const auto gradient = [&] { return b.steps(1, width, 0x1p40); };
    const NormalizeBackward norm{
        forward.kind, b.input(rows, width),  forward.x,  forward.weight, forward.statistics,
        {},           b.output(rows, width), gradient(), gradient(),     accumulate,
        fine_grid(b)};
    if (accumulate) {
      b.add("grid", norm);
    } else {
      b.add_rounding("grid", SumNormalizeBackward{
                                 norm, {}, {norm.x_gradient, gradient(), false, fine_grid(b)}});
    }
  }
}

// The first of two ranks' halves of the vocabulary, or all of it.
void add_losses(CaseBuilder& b, bool split) {
  constexpr int rows = 19;
  const int width = b.width(1101);
  const auto loss = [&] {
    const Tensor logits = b.input(rows, width, 20);
    Loss k{.logits = logits,
           .targets = b.ids(rows, [&](Index r) { return r * 7919 % (split ? 2 * width : width); }),
           .weights =
               b.contiguous(DType::f32, rows, 1, [](Index r, Index) { return r % 5 == 4 ? 0 : 1; }),
           .total = b.steps(1, 1),
           .gradient = logits,
           .grid = fine_grid(b)};
    if (!split) return k;
    const Tensor other = b.input(rows, width, 20);
    const Tensor statistics = b.contiguous(DType::f32, 2 * rows, 3);
    b.run_before(LossStatistics{logits, k.targets, 0, statistics.slice_rows({0, rows})});
    b.run_before(LossStatistics{other, k.targets, width, statistics.slice_rows({rows, 2 * rows})});
    k.statistics = statistics.reshaped(2, 3 * rows);
    k.denominators = b.contiguous(DType::i64, rows, 1, b.uniform(0x1p41, 0x1p43));
    return k;
  };
  b.add(split ? "grid,two_ranks" : "grid,one_rank", loss());
  if (!split) return;
  const auto log_z = [&] { return b.matrix(DType::f32, rows, 1, b.uniform(1, 7)); };
  const Loss k = loss();
  b.add("two_ranks",
        ExponentialSums{k.logits, k.statistics, k.denominators, exponential_grid(b.flag())});
  const auto weight = [](Index r, Index) { return r % 5 == 4 ? 0 : 1; };
  b.add("grid", Divergence{b.input(rows, width, 4), b.input(rows, width, 4), log_z(), log_z(),
                           b.matrix(DType::f32, rows, 1, weight), b.steps(rows, 1), fine_grid(b)});
}

void add_totals(CaseBuilder& b) {
  const auto weight = [](Index r, Index) { return r % 5 == 1 ? 0 : 1; };
  b.add("grid", WeightedSum{b.eighths(67, b.width(139)),
                            b.matrix(DType::f32, 67, 1, weight),
                            b.steps(1, 1),
                            {},
                            coarse_grid(b)})
      .tolerance = 0;

  const auto one_float = [&](double value) {
    return b.contiguous(DType::f32, 1, 1, [=](Index, Index) { return value; });
  };
  for (const int out_of_range : {0, 3}) {
    const auto entry = [&](Index, Index c) {
      return c == 2 + WideSum::digits ? out_of_range : c == 7 ? 5 : 0x1p40 * (1 + b.draw());
    };
    b.add(out_of_range == 0 ? "in_range" : "out_of_range",
          RoundTotals{b.contiguous(DType::i64, 1, 3 + WideSum::digits, entry), 0x1p20F,
                      one_float(0x1p-60), b.contiguous(DType::f64, 1, 3, b.uniform())})
        .tolerance = 1e-12;
  }
  // Devices may carry between digits differently, so the squares are small enough for the lowest.
  b.add("int64",
        SquareSum{b.steps(1, b.width(70001)),
                  b.contiguous(DType::i64, 1, WideSum::digits, [](Index, Index c) { return c; })})
      .tolerance = 0;

  const int count = b.width(1003);
  constexpr double rates[] = {0.1, 0.19, 0.002};
  b.add("int64",
        AdamW{.beta1 = 0.9,
              .beta2 = 0.999,
              .epsilon = 1e-2F,
              .clip_norm = 1,
              .rates = b.contiguous(DType::f32, 1, 3, [&](Index, Index c) { return rates[c]; }),
              .squared_norm = b.scalar(16),
              .gradient = b.steps(1, count, 0x1p60),
              .weight = b.gradient(1, count),
              .first_moment = b.matrix(DType::f32, 1, count, b.uniform(0.1)),
              .second_moment = b.matrix(DType::f32, 1, count, b.uniform(1e-4, 1e-4)),
              .gradient_step = one_float(0x1.8p-60)})
      .tolerance = 2e-6;
}

}  // namespace

void add_exact_cases(CaseBuilder& b) {
  add_products(b, "plain", false, false);
  add_products(b, "transpose_a", true, false);
  add_products(b, "transpose_b", false, true);
  add_row_sums(b);
  add_norms(b);
  add_losses(b, /*split=*/false);
  add_losses(b, /*split=*/true);
  add_totals(b);
}

}  // namespace plait::check
