#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/graph/op.h"
#include "core/graph/placement.h"
#include "core/parameter.h"

namespace plait {

using ValueId = int;

// What a program is fed for each micro-batch.
enum class Feed { tokens, positions, targets, loss_weights, mask_origin };
constexpr int feed_count = 5;

// A parameter, or a matrix with a row per token. The graph does not know how many tokens there are.
struct ValueInfo {
  enum class Source { node, parameter, feed };

  Source source = Source::node;
  int index = 0;  // Of the parameter, or the Feed.
  Index features = 0;
  bool needs_gradient = false;
  Placement placement;
  bool partial_gradient = false;  // A replicated parameter that split computations use.
};

// How a rank draws its dropout mask for a value whose columns are split.
struct MaskSeeding {
  bool seed_per_rank = false;
  bool local_coordinates = false;
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  ValueId output = 0;
  std::string path;  // Of the innermost module.

  // Set by the schedule.
  MaskSeeding seeding;
  int checkpoint = -1;  // Nodes that share a number are run again together in the backward pass.
  int stage = 0;
};

// A model's forward pass, in an order in which it can run. The last node gives the result.
struct Graph {
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  std::vector<Parameter> parameters;
  int tensor_ranks = 1;

  ValueId add(ValueInfo value) {
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size()) - 1;
  }
  ValueId result() const { return nodes.back().output; }
  int stages() const { return nodes.back().stage + 1; }
};

// The FLOPs that training spends on a token by the usual convention: three times the forward pass.
double training_flops_per_token(const Graph& graph, Index sequence);

// The block that a module or parameter belongs to: "blocks.3" for "blocks.3.mlp.up.weight", and
// "head" for "head.bias". A block's weights are gathered, and its gradients reduced, together.
std::string block_of(const std::string& path);

}  // namespace plait
