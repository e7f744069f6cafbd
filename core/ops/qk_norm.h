#pragma once

#include "core/graph/graph.h"

namespace plait {

// In a placed graph, makes one node of each QkNorm and the rotary embedding that follows it, unless
// a schedule or a probe has come between them. The results keep their bits.
void fuse_qk_norms(Graph& graph);

}  // namespace plait
