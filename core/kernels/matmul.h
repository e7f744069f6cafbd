#pragma once

#include "core/kernels/group.h"
#include "core/leaves.h"

namespace plait::kernel {

// out = op(a) op(b) + bias. `out` is fp32 or has the operands' type. On a device that computes
// in host memory, `b` may be bf16 or fp16 where all else is fp32. On any it may be nf4, whose
// values are rounded to a's type, unless `a` is transposed.
struct Matmul {
  Tensor a;
  bool transpose_a = false;
  Tensor b;
  bool transpose_b = false;  // Never together with `transpose_a`.
  Tensor bias;               // Optional.
  Tensor out;
  bool accumulate = false;  // out += the product. Never together with `bias`.
  // Never together with `bias`, and never in a fused kernel. If `out` is not int64, it does not
  // accumulate, and gets the finished sums as RoundSums would round them.
  SumGrid grid;
  Leaves leaves;  // With a grid: of the inner dimension. Each is summed in fp32.
  // With `accumulate`: the product may be rounded to out's type before it is added. In bf16, that
  // is much faster on a GPU. Otherwise only the result is rounded.
  bool may_round_first = false;

  static constexpr Index largest_leaf = 512;
  static constexpr std::string_view name = "matmul";
  constexpr void list_operands(auto& list) {
    list.reads(a, b, bias).sums(accumulate, out).updates(grid.out_of_range);
  }
  PLAIT_PORTABLE Index depth() const { return transpose_a ? a.rows : a.columns; }
  // Whether a weight is used so few times that any device is fastest to read nf4 where it lies.
  bool has_few_rows(Index rows) const { return transpose_b && !grid && rows <= 4; }
  double flops() const { return 2.0 * out.size() * depth(); }
  void keep_tokens(Index count) { keep_rows(count, a, transpose_a ? b : out); }
};

// Many products of one shape: out = op(a) op(b) + diagonal * I for each. Every operand holds its
// `batches` matrices one below the other. There is no bias or grid, and nothing accumulates. A
// product may be rounded before its diagonal is added. In the exact mode, its bits do not depend on
// the others, or on how many there are.
struct BatchedMatmul : Matmul {
  Index batches = 1;
  float diagonal = 0;  // Only for square results.

  static constexpr std::string_view name = "batched_matmul";
  double flops() const { return batches * nth(0).flops(); }
  Matmul nth(Index batch) const {
    Matmul own = *this;
    for (Tensor* x : {&own.a, &own.b, &own.out})
      *x = x->slice_rows(shard_of(x->rows, batches, batch));
    return own;
  }
};

// out[0, c] += the sum of x[:, c]: a bias's gradient.
struct ColumnSum {
  Tensor x;
  Tensor out;
  bool accumulate = true;
  SumGrid grid;

  static constexpr std::string_view name = "column_sum";
  constexpr void list_operands(auto& list) {
    list.reads(x).sums(accumulate, out).updates(grid.out_of_range);
  }
  void keep_tokens(Index count) { x = x.first_rows(count); }
};

// The gradients of a Linear's weight and bias. `bias.x` is `matmul.a`, which is transposed.
struct MatmulColumnSum {
  Matmul matmul;
  ColumnSum bias;

  static constexpr std::string_view name = "matmul_column_sum";
  static constexpr std::tuple parts = {&MatmulColumnSum::matmul, &MatmulColumnSum::bias};
};

using MatmulKernels = Group<Matmul, BatchedMatmul, ColumnSum, MatmulColumnSum>;

}  // namespace plait::kernel
