#pragma once

#include "kernels/cuda/own/attention/operands.h"

namespace plait::cuda::own {

// The softmax so far of each of a lane's rows. Weights are relative to the row's largest score so
// far, so the running result is rescaled whenever that grows (Dao, 2023).
template <class Tiles>
class OnlineSoftmax {
 public:
  static constexpr int lines = 2 * Tiles::strips;

  PLAIT_DEVICE explicit OnlineSoftmax(float scale) : scale_(scale) {
    PLAIT_UNROLL
    for (float& largest : largest_) largest = lowest_score;
  }

  // Turns a step's raw scores into unnormalised weights.
  PLAIT_DEVICE void weigh(typename Tiles::Scores& scores) {
    const float to_log2 = scale_ * log2_e;
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) shrink_[line] = largest_[line];
    scores.for_each([&](float score, Slot slot) {
      largest_[slot.line()] = fmaxf(largest_[slot.line()], score);
    });
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) {
      largest_[line] = reduce_lanes(largest_[line], 4, Largest{});
      shrink_[line] = fast_exp2((shrink_[line] - largest_[line]) * to_log2);
      sum_[line] *= shrink_[line];
    }
    scores.for_each([&](float& score, Slot slot) {
      score = fast_exp2(fmaf(score, to_log2, -largest_[slot.line()] * to_log2));
      sum_[slot.line()] += score;
    });
  }

  // Brings the result of the earlier steps to the scale of the latest weights.
  PLAIT_DEVICE void rescale(typename Tiles::Result& result) const {
    result.for_each([&](float& value, Slot slot) { value *= shrink_[slot.line()]; });
  }

  // Normalises `result`, and stores the rows' part of a FlashAttention's `log_sum_exp`.
  PLAIT_DEVICE void finish(typename Tiles::Result& result, const Operands& in,
                           const BlockOrigin& at, float* log_sum_exp) const {
    const int queries = in.layout.queries;
    float* of_head = log_sum_exp + (Index{at.sample} * in.layout.heads + at.head) * queries;
    float share[lines];
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) {
      const float sum = reduce_lanes(sum_[line], 4, Add{});
      const int query = at.warp_row + row_of_line(line);
      share[line] = in.options.dropout.scale * fast_reciprocal(sum);
      if (place_in_quad() == 0 && at.first_feature == 0 && query < queries) {
        of_head[query] = largest_[line] * scale_ + logf(sum);
      }
    }
    result.for_each([&](float& value, Slot slot) { value *= share[slot.line()]; });
  }

 private:
  float scale_;
  float largest_[lines];
  float shrink_[lines] = {};
  float sum_[lines] = {};  // Of this lane's columns alone.
};

}  // namespace plait::cuda::own
