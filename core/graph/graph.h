#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/exact.h"
#include "core/graph/op.h"
#include "core/graph/placement.h"
#include "core/graph/value_type.h"
#include "core/mesh.h"
#include "core/parameter.h"

namespace plait {

using ValueId = int;

// A parameter, an input, or the output of a node.
struct ValueInfo {
  enum class Source { node, parameter, input };

  Source source = Source::node;
  int index = 0;  // Of the parameter or the input.
  ValueType type;
  bool needs_gradient = false;

  // How the ranks along each axis hold one micro-batch's value. Those along the data and pipeline
  // axes each work on whole micro-batches.
  ByAxis<Placement> placement;
  // Of a parameter: the axes, besides data, along which ranks hold copies but see different tokens
  // or heads, so that its gradient is the sum of theirs.
  ByAxis<bool> partial_gradient{};
  int unit = 0;  // Of a parameter: as in Node.
  // Of a parameter: no schedule shards it, and it is held as its operation needs it.
  bool placed_by_use = false;
  int uses = 0;  // Set by `index_stages`, or for logits when they are joined into chunks.
  // Of a weight in the exact mode: the leaves along the dimension that the schedule shards, however
  // many ranks there are. Otherwise 0.
  Index row_leaf = 0;
  Index column_leaf = 0;

  bool is(Source other) const { return source == other; }
  // Whether it is a stack of experts of which each expert rank holds only some.
  bool is_expert_parallel() const { return !placement[expert_axis].extents.empty(); }
};

// How a rank draws its dropout mask for a value whose columns are split.
struct MaskSeeding {
  bool seed_per_rank = false;
  bool local_coordinates = false;
};

// A node without outputs adds to a metric, and the backward pass starts there.
struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::string path;  // Of the innermost module.
  bool in_objective = false;
  Input documents = input::documents;  // Where tokens mix: which of them see each other.

  // Set by the schedule.
  MaskSeeding seeding;
  Index context_grain = 1;  // Where tokens mix: context ranks get multiples of so many heads.
  int checkpoint = -1;  // Nodes that share a number are run again together in the backward pass.
  int unit = 0;         // Those that share this have their weights gathered together by ZeRO.
  int stage = 0;
};

struct GraphInput : Input {
  // Of ids: the Embedding that takes the fewest, if any looks them up, and how many it takes.
  std::string smallest_table;
  Index most_ids = 0;
};

// The run of nodes between two cuts of a pipeline.
struct Stage {
  Range nodes;
  std::vector<ValueId> received;  // What earlier stages compute, and this or a later one uses.
  std::vector<ValueId> parameters;
};

// A value at the boundary of modules, which a program shows to the host. See core/ops/rewrites.h.
struct Probe {
  struct Name {
    std::string key;     // The same in any graph of the model that has this boundary.
    std::string module;  // What computes the value, as far as such a graph can tell.
  };

  std::vector<Name> names;  // The innermost first.
  std::string first_user;   // A module's path.
};

// A number that operations add up over the global batch, and that a run logs.
struct Metric {
  std::string name;
  Input weights = input::loss_weights;  // Per row: the mean is over tokens, records or pairs.
  bool is_trained = true;               // It is a term of the loss.

  // Validation skips auxiliary losses, such as the z-loss.
  bool is_validated() const { return name == "loss" || !is_trained; }
};

// Counts over the global batch, such as how often each expert is chosen. A run logs max bin / mean
// bin, and of the histograms that share a name, the largest such ratio.
struct Histogram {
  // A Router's weight and its `choice.bias`, by their places in Graph::parameters.
  struct Balance {
    int router = 0;
    int bias = 0;
  };

  std::string name;
  Index bins = 0;
  std::optional<Balance> balance = {};  // What an update moves so that the bins even out.
};

// The forward pass of a model and its objective, in an order in which it can run.
struct Graph {
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  std::vector<Parameter> parameters;
  std::vector<GraphInput> inputs;
  std::vector<Metric> metrics;  // With an objective, one is named "loss".
  int means = 0;                // How many nodes add to them.
  std::vector<Histogram> histograms;
  ValueId logits = 0;
  std::optional<ValueId> teacher_logits;  // No node computes them until the teacher is added.
  std::vector<ValueId> referenced;        // What the objective has given to `under_reference`.
  std::vector<std::string> scores;        // The names of the values that the host reads by record.
  Mesh mesh;
  std::vector<Probe> probes;  // In the order in which their values are computed.

  Summation summation;
  bool splits_tokens_by_leaf = false;  // Values that are split by tokens are split between leaves.
  std::map<Index, Index> rounded_grains;  // What the exact mode made of the grains that it changed.

  // Set by `index_stages`, so that compiling a stage takes no time for the others.
  std::vector<Stage> stages;
  std::map<ValueId, std::set<int>> shared_parameters;  // The stages of each that several use.

  ValueId add(ValueInfo value) {
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size()) - 1;
  }
  // Appends the parameter, and returns the value that stands for it.
  ValueId add_parameter(Parameter parameter, bool placed_by_use = false);
  bool is_parameter(ValueId id) const { return values[id].is(ValueInfo::Source::parameter); }
  const Parameter& parameter_of(ValueId id) const { return parameters[values[id].index]; }
  std::span<Node> nodes_in(Range run) { return std::span(nodes).subspan(run.begin, run.size()); }
  // Returns its index, and does nothing else if it is declared already.
  int declare(const Input& input);
  bool has(const Input& input) const;
  // It must have been declared.
  int index_of(const Input& input) const;
  // Returns its index, and adds it unless one has its name.
  int declare(const Metric& metric);
};

// What a rank holds of a parameter, in the order in which it stores it.
std::vector<Region> regions_of(const Graph& graph, const ValueInfo& parameter,
                               const MeshRank& here);

// The type in which parameters' gradients are accumulated.
inline DType gradient_type(const Graph& graph) { return graph.summation.accumulator(DType::f32); }

// Whether the parameter is of a kind that `train.precision: fp8` is for, and then whether its sizes
// suit fp8's blocks too. No layout changes either.
bool is_meant_for_fp8(const Parameter& parameter);
bool multiplies_in_fp8(const Summation& summation, const Parameter& parameter);

// To be called once the nodes are final.
void index_stages(Graph& graph);

// For each value, how many times nodes take it as an input.
std::vector<int> count_uses(const Graph& graph);

// Works out which nodes' outputs depend on a parameter that is not frozen.
void mark_gradients(Graph& graph);

// The most tokens that a model's tables of positions allow in a sequence. 0: it has no such table.
Index max_sequence(const Graph& graph);

// The nodes that are attention, in their order.
std::vector<const Node*> attention_nodes(const Graph& graph);

// Whether no token sees a later one, so that the model can predict the next.
bool is_causal(const Graph& graph);

// Whether decoding keeps a state that takes each token in, and cannot go back to an earlier one.
bool has_recurrent_state(const Graph& graph);

// The FLOPs that training spends on a token by the usual convention: three times the forward pass,
// twice where the weight is frozen, and once in a teacher.
double training_flops_per_token(const Graph& graph, Index sequence);

// The block that a module or parameter belongs to: "blocks.3" for "blocks.3.mlp.up.weight", and
// "head" for "head.bias". It is ZeRO's unit unless the schedule names another.
std::string block_of(const std::string& path);
inline bool is_in_a_block(const std::string& path) {
  return block_of(path).find('.') != std::string::npos;
}

}  // namespace plait
