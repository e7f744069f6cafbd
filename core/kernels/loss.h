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
  void keep_tokens(Index count) { keep_rows(count, logits, targets, statistics); }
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
  void keep_tokens(Index count) { keep_rows(count, logits, out); }
};

// The softmax over a vocabulary that may be spread over ranks. For each row, p is its target's
// probability and Z the softmax's denominator. All by-row tensors are fp32 [rows, 1].
struct Loss {
  Tensor logits;
  Tensor targets;
  Index first_id = 0;
  // Each rank's LossStatistics as one row: [ranks, 3 * rows or more]. Null if `logits` has the
  // whole vocabulary.
  Tensor statistics;
  Tensor weights;  // By row.
  Tensor total;    // Optional, one fp64: += the sum of weight * -log p.
  // Optional: that of weight * (-log p + z_loss * log² Z). May be `logits` itself.
  Tensor gradient;
  SumGrid grid;         // Of `total`. With it, the denominator is summed as in ExponentialSums.
  Tensor denominators;  // With a grid and `statistics`: the sum of all ranks' ExponentialSums.
  float z_loss = 0;
  // Optional outputs by row. They are 0 where the weight is.
  Tensor log_p;
  Tensor log_z;
  // With either of these, `gradient` is instead the backward pass of those two outputs.
  Tensor log_p_gradient;
  Tensor log_z_gradient;

  static constexpr std::string_view name = "loss";
  constexpr void list_operands(auto& list) {
    list.reads(logits, targets, statistics, weights, denominators, log_p_gradient, log_z_gradient);
    list.updates(total, grid.out_of_range).writes(gradient, log_p, log_z);
  }
  void keep_tokens(Index count) {
    keep_rows(count, logits, targets, weights, gradient, denominators, log_p, log_z, log_p_gradient,
              log_z_gradient);
  }

  // For the device. A row's gradient is (of_target + of_z) * softmax - of_target * one-hot.
  struct RowWeights {
    float of_target = 0;
    float of_z = 0;
  };
  PLAIT_PORTABLE RowWeights weights_of(Index row) const {
    const float weight = *at(weights, row);
    if (weight == 0 || (!log_p_gradient.address && !log_z_gradient.address)) return {weight};
    return {log_p_gradient.address ? -*at(log_p_gradient, row) : 0,
            log_z_gradient.address ? *at(log_z_gradient, row) : 0};
  }
  PLAIT_PORTABLE void write_outputs(Index row, float cross_entropy, float log_sum_exp) const {
    const bool counts = *at(weights, row) != 0;
    if (log_p.address) *at(log_p, row) = counts ? -cross_entropy : 0;
    if (log_z.address) *at(log_z, row) = counts ? log_sum_exp : 0;
  }
  PLAIT_PORTABLE static float* at(const Tensor& by_row, Index row) {
    return by_row.row<float>(row);
  }
};

// One rank's part of KL(teacher ‖ student) = Σ q (log q - log p), where p is the softmax of
// `logits` and q that of `teacher_logits`. A row of weight 0 gets zeros.
// By-row tensors are [rows, 1].
struct Divergence {
  Tensor logits;
  Tensor teacher_logits;
  Tensor log_z;  // By row, in fp32: of each softmax over the whole vocabulary.
  Tensor teacher_log_z;
  Tensor weights;
  Tensor out;    // The forward pass. By row: fp32, or int64 with a grid.
  SumGrid grid;  // Each term is a leaf.
  // Or else the backward pass: gradient = out_gradient * (p - q). It may be `logits` itself.
  Tensor out_gradient;
  Tensor gradient;

  static constexpr std::string_view name = "divergence";
  constexpr void list_operands(auto& list) {
    list.reads(logits, teacher_logits, log_z, teacher_log_z, weights, out_gradient);
    list.updates(grid.out_of_range).writes(out, gradient);
  }
  void keep_tokens(Index count) {
    keep_rows(count, logits, teacher_logits, log_z, teacher_log_z, weights, out, out_gradient,
              gradient);
  }
};

// A term of the loss: total += the sum of weights[r] * x[r, c] over all rows and columns. A row of
// weight 0 adds nothing, even if it is not finite.
struct WeightedSum {
  Tensor x;
  Tensor weights;   // fp32 [rows, 1].
  Tensor total;     // Optional, one fp64.
  Tensor gradient;  // Optional, of x's shape and type: weights[r] in every column.
  SumGrid grid;

  static constexpr std::string_view name = "weighted_sum";
  constexpr void list_operands(auto& list) {
    list.reads(x, weights).updates(total, grid.out_of_range).writes(gradient);
  }
  void keep_tokens(Index count) { keep_rows(count, x, weights, gradient); }
};

using LossKernels = Group<LossStatistics, ExponentialSums, Loss, Divergence, WeightedSum>;

}  // namespace plait::kernel
