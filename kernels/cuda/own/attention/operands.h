#pragma once

// What every flash attention kernel reads, and which part of it a block needs.

#include "kernels/cuda/own/attention/step_mask.h"
#include "kernels/cuda/own/attention/tiles.h"

namespace plait::cuda::own {

// Which part of the result a block computes, and a warp within it.
struct BlockOrigin {
  int sample;
  int head;
  int first_feature;
  int first_row;
  int warp_row;  // The warp's first row.
};

struct Operands {
  kernel::HeadLayout layout;
  SoftmaxOptions options;
  DrawnDropout drawn;
  Head q, k, v;

  static Operands of(const kernel::FlashAttention& f) {
    const kernel::HeadLayout& layout = f.layout;
    return {layout,
            SoftmaxOptions::of(layout, f.softmax_options),
            DrawnDropout::of(layout, f.softmax_options),
            Head::of(f.q, layout.queries, layout.head_size),
            Head::of(f.k, layout.keys, layout.head_size),
            Head::of(f.v, layout.keys, layout.value_size)};
  }

  // The keys that any of a block's `queries` sees, from a multiple of `step`. There is always one.
  PLAIT_DEVICE Span keys_of(const BlockOrigin& at, int queries, int step) const {
    const Visibility& visibility = options.visibility;
    if (visibility.explicit_mask) return {0, visibility.keys};
    return {visibility.keys_seen_by(at.sample, at.first_row).begin / step * step,
            visibility.keys_seen_by(at.sample, at.first_row + queries - 1).end};
  }
  // The same for the queries that see any of a block's `keys`.
  PLAIT_DEVICE Span queries_of(const BlockOrigin& at, int keys, int step) const {
    const Visibility& visibility = options.visibility;
    if (visibility.explicit_mask) return {0, visibility.queries};
    return {visibility.queries_that_see(at.sample, at.first_row).begin / step * step,
            visibility.queries_that_see(at.sample, at.first_row + keys - 1).end};
  }
};

}  // namespace plait::cuda::own
