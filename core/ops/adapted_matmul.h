#pragma once

#include <string>
#include <vector>

#include "core/graph/graph.h"
#include "core/lora.h"

namespace plait {

// The weights that can take an adapter: those that one Linear uses, and nothing else does.
std::vector<std::string> adaptable_weights(const Graph& graph);

// Freezes the model's parameters in a traced graph, and gives its Linears their adapters. The nodes
// keep their places.
void attach_adapters(Graph& graph, const Lora& lora);

}  // namespace plait
