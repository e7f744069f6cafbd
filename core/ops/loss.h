#pragma once

#include "core/graph/graph.h"

namespace plait {

// Ends a graph of logits with their cross-entropy against the targets.
// `z_loss` is the coefficient of the squared logarithm of the softmax's denominator.
void append_loss(Graph& graph, float z_loss = 0);

// Folds the Linear that gives the logits into the loss of a placed graph, if nothing stands between
// them. The loss then makes, scores and drops the logits a few tokens at a time. If the graph has
// input::counted_tokens, it does that for those alone.
void fuse_head_into_loss(Graph& graph);

}  // namespace plait
