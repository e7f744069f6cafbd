#pragma once

// The denominator of a row's softmax, for the loss and for the softmax over features.

#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

struct ExponentialSum {
  float largest;
  float sum;  // Of exp(logit - largest).
};

// The whole block makes one pass over the row, with a running maximum in each thread.
template <class T>
PLAIT_DEVICE ExponentialSum exponential_sum(const Matrix<T>& logits, Index row) {
  float own_largest = lowest_score;
  float sum = 0;
  for_own_octets(logits.columns, [&](Index c) {
    const Octet<T> loaded = logits.load(row, c);
    const auto logit = [&](int i) { return c + i < logits.columns ? loaded[i] : -infinity; };
    const float before = own_largest;
    for_octet([&](int i) { own_largest = fmaxf(own_largest, logit(i)); });
    sum *= fast_exp(before - own_largest);
    for_octet([&](int i) { sum += fast_exp(logit(i) - own_largest); });
  });
  const float largest = reduce_block(own_largest, Largest{});
  return {largest, reduce_block(sum * fast_exp(own_largest - largest), Add{})};
}

}  // namespace plait::cuda::own
