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

// Cross-entropy over a vocabulary that may be spread over ranks.
struct Loss {
  Tensor logits;
  Tensor targets;
  Index first_id = 0;
  // Each rank's LossStatistics as one row: [ranks, 3 * rows or more]. Left out if `logits` has the
  // whole vocabulary.
  Tensor statistics;
  Tensor weights;   // fp32 [rows, 1].
  Tensor total;     // One fp64, += the sum of weight * cross-entropy.
  Tensor gradient;  // Optional: weight * (softmax - one-hot). May be `logits` itself.

  static constexpr std::string_view name = "loss";
  constexpr void list_operands(auto& list) {
    list.reads(logits, targets, statistics, weights).updates(total).writes(gradient);
  }
  void keep_tokens(Index count) {
    for (Tensor* x : {&logits, &targets, &weights, &gradient}) *x = x->first_rows(count);
  }
};

// A term of the loss: total += the sum of weights[r] * x[r, c] over all rows and columns. A row of
// weight 0 adds nothing, even if it is not finite.
struct WeightedSum {
  Tensor x;
  Tensor weights;   // fp32 [rows, 1].
  Tensor total;     // One fp64.
  Tensor gradient;  // Optional, of x's shape and type: weights[r] in every column.

  static constexpr std::string_view name = "weighted_sum";
  constexpr void list_operands(auto& list) {
    list.reads(x, weights).updates(total).writes(gradient);
  }
};

using LossKernels = Group<LossStatistics, Loss, WeightedSum>;

}  // namespace plait::kernel
