#pragma once

// The exact mode's leaves along the features of sharded weights. They follow from the model alone,
// so that shards can be made to lie on them.

#include <string>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"

namespace plait {

// By value: the size of the attention heads that a weight's inputs come in, or else 0.
std::vector<Index> input_head_sizes(const Graph& traced);

// Gives each weight of `graph` the leaves that the one of its name has in `from`.
void copy_leaves(const Graph& from, Graph& graph);

// Whether a trained matrix gets tokens that are split among ranks. Its gradient has leaves of them.
bool splits_tokens_of_a_matrix(const Graph& placed);

// For a refusal of more ranks than leaves, which have up to `size` of those `terms`.
std::string describe_leaves(const Graph& graph, Index size, std::string_view terms);

}  // namespace plait
