#pragma once

#include "core/graph/graph.h"

namespace plait {

// Whether it takes logits, and gives at most a few numbers for each token.
bool scores_logits(const Op& op);

// Where log-probabilities only feed the cross-entropy, and perhaps the z-loss, their gradient is
// known before they are. One kernel then does both passes, and reads the logits once.
void fuse_cross_entropy(Graph& placed);

}  // namespace plait
