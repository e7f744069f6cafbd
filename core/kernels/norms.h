#pragma once

#include "core/kernels/elementwise.h"
#include "core/kernels/group.h"
#include "core/kernels/matmul.h"
#include "plait/model.h"

namespace plait::kernel {

// Cuts a matrix down to one of the `heads` that it has side by side.
inline void keep_head(Tensor& x, Index heads, Index head) {
  x = x.slice_columns(shard_of(x.columns, heads, head));
}

// A row may hold several heads of the weight's width. Each is normalised apart.
struct Normalize {
  NormKind kind = NormKind::layer;
  float epsilon = 0;
  Tensor x;
  Tensor weight;
  Tensor bias;  // Optional.
  Tensor out;
  Tensor statistics;  // fp32 [rows, 2 * heads]: the mean (0 for RMS), and 1 / the deviation.

  static constexpr std::string_view name = "normalize";
  constexpr void list_operands(auto& list) { list.reads(x, weight, bias).writes(out, statistics); }

  Index heads() const { return x.columns / weight.columns; }
  Normalize of_head(Index head) const {
    Normalize own = *this;
    for (Tensor* all : {&own.x, &own.out, &own.statistics}) keep_head(*all, heads(), head);
    return own;
  }
};

// `normalize.x` is `sum.out`, and has one head.
struct SumNormalize {
  Sum sum;
  Normalize normalize;

  static constexpr std::string_view name = "sum_normalize";
  static constexpr std::tuple parts = {&SumNormalize::sum, &SumNormalize::normalize};
};

struct NormalizeBackward {
  NormKind kind = NormKind::layer;
  Tensor out_gradient;
  Tensor x;
  Tensor weight;
  Tensor statistics;
  Tensor residual_gradient;  // Optional: added into `x_gradient`.
  Tensor x_gradient;         // May be `out_gradient`.
  Tensor weight_gradient;    // Optional.
  Tensor bias_gradient;      // Optional.
  bool accumulate = true;
  SumGrid grid;  // Of those two. Each head of a row gives a leaf.

  static constexpr std::string_view name = "normalize_backward";
  constexpr void list_operands(auto& list) {
    list.reads(out_gradient, x, weight, statistics, residual_gradient);
    list.writes(x_gradient).sums(accumulate, weight_gradient, bias_gradient);
    list.updates(grid.out_of_range);
  }

  Index heads() const { return x.columns / weight.columns; }
  // To be launched in the order of the heads.
  NormalizeBackward of_head(Index head) const {
    NormalizeBackward own = *this;
    for (Tensor* all :
         {&own.out_gradient, &own.x, &own.statistics, &own.residual_gradient, &own.x_gradient}) {
      keep_head(*all, heads(), head);
    }
    own.accumulate = accumulate || head > 0;
    return own;
  }
};

// Goes on from `normalize.x_gradient` through the dropout and the bias of the branch that was added
// before the norm. The norm has one head.
struct SumNormalizeBackward {
  NormalizeBackward normalize;
  Sum dropout;     // Optional. It has neither bias nor residual.
  ColumnSum bias;  // Optional. Of `dropout.out` if there is one.

  static constexpr std::string_view name = "sum_normalize_backward";
  static constexpr std::tuple parts = {&SumNormalizeBackward::normalize,
                                       &SumNormalizeBackward::dropout, &SumNormalizeBackward::bias};
};

using NormKernels = Group<Normalize, SumNormalize, NormalizeBackward, SumNormalizeBackward>;

}  // namespace plait::kernel
