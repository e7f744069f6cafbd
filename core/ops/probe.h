#pragma once

#include "core/graph/tracer.h"

namespace plait {

// Makes a graph that is not yet placed show the host each value that enters or leaves a module, and
// its gradient. The logits are left out, since they would then have to exist whole.
void attach_probes(Graph& graph, const std::vector<ModuleCall>& calls);

}  // namespace plait
