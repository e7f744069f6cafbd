#pragma once

// The denominator of a row's softmax, for the loss and for the softmax over features.

#include "kernels/cuda/own/held_row.h"

namespace plait::cuda::own {

struct ExponentialSum {
  float largest;
  float sum;  // Of exp(logit - largest).
};

// The whole block makes one pass over the row, with a running maximum in each thread.
template <class T, int Spare>
PLAIT_DEVICE ExponentialSum exponential_sum(const HeldRow<T, Spare>& logits) {
  float own_largest = lowest_score;
  float sum = 0;
  logits.for_each([&](int /*column*/, const Octet<T>& logit) {
    const float before = own_largest;
    for_octet([&](int i) { own_largest = fmaxf(own_largest, logit[i]); });
    sum *= fast_exp(before - own_largest);
    for_octet([&](int i) { sum += fast_exp(logit[i] - own_largest); });
  });
  const float largest = reduce_block(own_largest, Largest{});
  return {largest, reduce_block(sum * fast_exp(own_largest - largest), Add{})};
}

template <class T>
PLAIT_DEVICE ExponentialSum exponential_sum(const Matrix<T>& logits, Index row) {
  return exponential_sum(HeldRow<T>(logits, row));
}

}  // namespace plait::cuda::own
