#pragma once

#include "core/kernels/group.h"

namespace plait::kernel {

// What the loss needs to know of one rank's logits, whose first column is the id `first_id`.
struct LossStatistics {
  Tensor logits;
  Tensor targets;  // int32 [rows, 1].
  Index first_id = 0;
  // fp32 [rows, 3], contiguous: the largest logit m, the sum of exp(logit - m), and the target's
  // logit, or 0 if another rank holds it.
  Tensor statistics;

  static constexpr std::string_view name = "loss_statistics";
  constexpr void list_operands(auto& list) { list.reads(logits, targets).writes(statistics); }
  void keep_tokens(Index count) {
    for (Tensor* x : {&logits, &targets, &statistics}) *x = x->first_rows(count);
  }
};

// The softmax's denominator is at least 1, and has room for 2^23 ids.
PLAIT_PORTABLE SumGrid exponential_grid(const Tensor& out_of_range = {}) {
  return {0x1p40F, 2, out_of_range};
}

// One rank's part of the softmax's denominator, on a grid: out[r] = the sum of exp(logit - m),
// where m is the largest logit of any rank, and each term is a leaf.
struct ExponentialSums {
  Tensor logits;
  Tensor statistics;  // As in Loss.
  Tensor out;         // int64 [rows, 1], contiguous.
  SumGrid grid;       // An `exponential_grid`.

  static constexpr std::string_view name = "exponential_sums";
  constexpr void list_operands(auto& list) {
    list.reads(logits, statistics).writes(out).updates(grid.out_of_range);
  }
  void keep_tokens(Index count) {
    for (Tensor* x : {&logits, &out}) *x = x->first_rows(count);
  }
};

// Cross-entropy over a vocabulary that may be spread over ranks.
struct Loss {
  Tensor logits;
  Tensor targets;
  Index first_id = 0;
  // Each rank's LossStatistics as one row: [ranks, 3 * rows or more]. Left out if `logits` has the
  // whole vocabulary.
  Tensor statistics;
  Tensor weights;       // fp32 [rows, 1].
  Tensor total;         // One fp64, += the sum of weight * cross-entropy.
  Tensor gradient;      // Optional: weight * (softmax - one-hot). May be `logits` itself.
  SumGrid grid;         // Of `total`. With it, the denominator is summed as in ExponentialSums.
  Tensor denominators;  // With a grid and `statistics`: the sum of all ranks' ExponentialSums.
  // The gradient is that of the cross-entropy plus this times the square of the logarithm of the
  // softmax's denominator.
  float z_loss = 0;
  Tensor z_terms;  // Optional, fp32 [rows, 1]: that product, before its weight.

  static constexpr std::string_view name = "loss";
  constexpr void list_operands(auto& list) {
    list.reads(logits, targets, statistics, weights, denominators);
    list.updates(total, grid.out_of_range).writes(gradient, z_terms);
  }
  void keep_tokens(Index count) {
    for (Tensor* x : {&logits, &targets, &weights, &gradient, &denominators, &z_terms}) {
      *x = x->first_rows(count);
    }
  }
};

// A term of the loss: total += the sum of weights[r] * x[r, c] over all rows and columns. A row of
// weight 0 adds nothing, even if it is not finite.
struct WeightedSum {
  Tensor x;
  Tensor weights;   // fp32 [rows, 1].
  Tensor total;     // One fp64.
  Tensor gradient;  // Optional, of x's shape and type: weights[r] in every column.
  SumGrid grid;

  static constexpr std::string_view name = "weighted_sum";
  constexpr void list_operands(auto& list) {
    list.reads(x, weights).updates(total, grid.out_of_range).writes(gradient);
  }
  void keep_tokens(Index count) {
    for (Tensor* by_token : {&x, &weights, &gradient}) *by_token = by_token->first_rows(count);
  }
};

using LossKernels = Group<LossStatistics, ExponentialSums, Loss, WeightedSum>;

}  // namespace plait::kernel
