#pragma once

// A cursor walks the depth of a product from `begin` to `depth`, in steps that end where a leaf
// does. Without a grid, the whole depth is one leaf.

#include "core/kernel.h"
#include "kernels/cuda/simt/warp.h"

namespace plait::cuda::own {

struct DepthCursor {
  int begin;
  int depth;
  int leaf_end;
  int leaf_size;
  int period;
  int period_end;

  static DepthCursor of(const kernel::Matmul& k) { return of(k, {0, k.depth()}); }
  // `terms` start a leaf.
  static DepthCursor of(const kernel::Matmul& k, Range terms) {
    const Leaves leaves = k.grid ? k.leaves : Leaves{.size = terms.size()};
    const auto at_most_all = [&](Index count) {
      return static_cast<int>(std::min(count, terms.size()));
    };
    const auto begin = static_cast<int>(terms.begin);
    return {begin,
            static_cast<int>(terms.end),
            begin + at_most_all(leaves.end_of(begin) - begin),
            at_most_all(leaves.size),
            at_most_all(leaves.period),
            begin + at_most_all(leaves.period - (leaves.first + begin) % leaves.period)};
  }

  PLAIT_DEVICE int end(int step) const { return begin + smaller(step, leaf_end - begin); }
  PLAIT_DEVICE void advance(int step) {
    begin = end(step);
    if (begin < leaf_end) return;
    if (begin == period_end) period_end += smaller(period, depth - begin);
    leaf_end += smaller(leaf_size, period_end - begin);
  }
};

// Over one expert's routed rows, whose leaves have any sizes.
struct RoutedCursor {
  int begin;
  int depth;
  int leaf_end;
  const std::int32_t* next_start;  // Of a leaf, in Routing::offsets.
  int first;                       // The routed row at which the kernel's matrices start.

  PLAIT_DEVICE int end(int step) const { return begin + smaller(step, leaf_end - begin); }
  PLAIT_DEVICE void advance(int step) {
    begin = end(step);
    while (leaf_end <= begin && begin < depth) leaf_end = smaller(*next_start++ - first, depth);
  }
};

// A Routing's offsets, in a form that takes a kernel few instructions and registers.
struct ExpertRows {
  const std::int32_t* offsets;
  int experts;
  int leaves;  // Of each expert.
  int first;   // The routed row at which the kernel's matrices start.
  int rows;    // Of the kernel's matrices.

  static ExpertRows of(const kernel::GroupedMatmul& k) {
    const kernel::Routing& routing = k.routing;
    return {routing.offsets.data<const std::int32_t>(), routing.experts,
            static_cast<int>(routing.leaves()), static_cast<int>(routing.first),
            static_cast<int>(k.a.rows)};
  }

  // The expert's first row in the matrices, and so the end of the one before.
  PLAIT_DEVICE int start_of(int expert) const {
    return smaller(larger(offsets[expert * leaves] - first, 0), rows);
  }
  PLAIT_DEVICE RoutedCursor cursor(int expert, bool on_grid) const {
    const int begin = start_of(expert), end = start_of(expert + 1);
    RoutedCursor start = {begin, end, on_grid ? begin : end, offsets + expert * leaves, first};
    start.advance(0);
    return start;
  }
};

}  // namespace plait::cuda::own
