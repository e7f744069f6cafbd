#pragma once

#include "core/graph/graph.h"

namespace plait {

// Adds partial sums before they are reduced, so that the ranks meet once for a whole sum:
//
//   x + dropout(reduce(a)) + (reduce(b) + bias)   becomes   x + reduce(dropout(a) + (b + bias))
//
// That is how the attention and the MLP of a parallel block come to share one all-reduce.
Graph merge_reductions(Graph placed, Axis axis);

}  // namespace plait
