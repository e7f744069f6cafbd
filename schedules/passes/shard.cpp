#include "schedules/passes/shard.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "core/error.h"
#include "core/kernels/matmul.h"
#include "core/mapped.h"
#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

constexpr Index default_grain = 64;

// Why a module with these parameters cannot be split so. Empty if it can.
std::string_view misfit(const Graph& graph, const std::vector<ValueId>& parameters, Split split) {
  if (parameters.empty()) {
    return "has no parameters to shard. Shard the module that computes its input";
  }
  for (const ValueId id : parameters) {
    const Parameter& parameter = graph.parameter_of(id);
    if (parameter.experts > 0) return "has experts. Split them by hidden, or by experts";
    if (split == Split::heads && parameter.heads == 0 && !graph.values[id].placed_by_use) {
      return "has no heads to split. Only a QkvProjection or a HeadProjection has";
    }
  }
  return {};
}

HeadColumns head_columns(const Parameter& parameter) {
  return mapped(parameter.parts, [&](const ParameterPart& part) {
    return HeadRun{part.features.size() * part.group / parameter.heads, part.group};
  });
}

// It looks only at the dimension that is split, so that a bias is split as its weight is.
bool splits_fp8_blocks(const Graph& graph, const Parameter& parameter, Split split) {
  if (!graph.summation.in_fp8 || !is_in_a_block(parameter.name)) return false;
  if (split == Split::input) return parameter.columns % kernel::fp8_block == 0;
  return std::ranges::all_of(parameter.parts, [](const ParameterPart& part) {
    return part.features.size() % kernel::fp8_block == 0;
  });
}

}  // namespace

std::vector<ValueId> parameters_used_by(const Graph& graph, const ModuleCall& call) {
  std::vector<ValueId> parameters;
  for (const Node& node : std::span(graph.nodes).subspan(call.nodes.begin, call.nodes.size())) {
    for (const ValueId id : node.inputs) {
      if (graph.is_parameter(id)) parameters.push_back(id);
    }
  }
  return parameters;
}

Sharder::Sharder(Graph& graph) : graph_(graph), head_sizes_(input_head_sizes(graph)) {}

void Sharder::shard(const Rule& rule, const ModuleCall& call, std::vector<ValuePlan>& plans) {
  rule_ = &rule;
  const auto& shard = std::get<Rule::Shard>(rule.primitive);
  if (shard.grain < 0) refuse("{}: the grain must be at least 1.", rule.where());
  if (shard.split == Split::context) return shard_attention(call, std::max<Index>(shard.grain, 1));
  if (shard.split == Split::hidden || shard.split == Split::experts)
    return shard_experts(call, shard);

  const std::vector<ValueId> parameters = parameters_used_by(graph_, call);
  if (const std::string_view problem = misfit(graph_, parameters, shard.split); !problem.empty()) {
    if (rule.optional) return;
    refuse("{}: {} {}.", rule.where(), call.path, problem);
  }
  for (const ValueId id : parameters) {
    const bool is_vector = graph_.parameter_of(id).is_vector();
    if (graph_.values[id].placed_by_use || (shard.split == Split::input && is_vector)) continue;
    shard_parameter(id, shard, call.path);
    plans[id].follows_input = shard.split == Split::input && shard.grain == 0;
    plans[id].may_gather = rule.optional;
  }
}

void Sharder::require_enough_to_split() const {
  if (!too_few_.empty()) refuse("{}", too_few_.begin()->second);
}

void Sharder::shard_attention(const ModuleCall& call, Index grain) {
  const std::span nodes = graph_.nodes_in(call.nodes);
  if (!rule_->optional && std::ranges::none_of(nodes, [](const Node& node) {
        return node.op->mixes_tokens() != nullptr;
      })) {
    refuse("{}: {} has no attention to split among context ranks.", rule_->where(), call.path);
  }
  for (Node& node : nodes) node.context_grain = grain;
}

void Sharder::shard_experts(const ModuleCall& call, const Rule::Shard& shard) {
  std::vector<ValueId> stacks = parameters_used_by(graph_, call);
  std::erase_if(stacks, [&](ValueId id) { return graph_.parameter_of(id).experts == 0; });
  if (stacks.empty() && !rule_->optional) {
    refuse("{}: {} has no experts to split.", rule_->where(), call.path);
  }
  for (const ValueId id : stacks) {
    const bool is_up = graph_.parameter_of(id).role == Parameter::Role::experts_up;
    if (shard.split == Split::experts) {
      place_experts(id, call.path);
    } else if (!graph_.values[id].placed_by_use) {
      shard_parameter(id, {is_up ? Split::output : Split::input, shard.grain}, call.path);
    }
  }
}

void Sharder::place_experts(ValueId id, const std::string& path) {
  const Parameter& stack = graph_.parameter_of(id);
  const int ranks = graph_.mesh.sizes[expert_axis];
  if (ranks > stack.experts) {
    refuse("{}: parallel.expert.size is {}, but {} has only {} experts. Use {} or fewer.",
           rule_->where(), ranks, path, stack.experts, stack.experts);
  }
  std::vector<Extents> extents(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    extents[rank] = {Leaves{stack.rows / stack.experts}.shard_of(stack.rows, ranks, rank)};
  }
  if (ranks > 1) graph_.values[id].placement[expert_axis] = Placement::rows(std::move(extents));
}

void Sharder::shard_parameter(ValueId id, const Rule::Shard& shard, const std::string& path) {
  Placement& present = graph_.values[id].placement[tensor_axis];
  const Parameter& parameter = graph_.parameter_of(id);

  const bool by_input = shard.split == Split::input;
  const Index leaf = graph_.summation.is_exact ? leaf_of(id, shard.split, path) : 0;
  (by_input ? graph_.values[id].column_leaf : graph_.values[id].row_leaf) = leaf;
  const bool by_heads = shard.split == Split::heads;
  if (by_heads) require_enough(parameter.heads, "attention heads", path);
  const Index unit = splits_fp8_blocks(graph_, parameter, shard.split) ? kernel::fp8_block
                                                                       : std::max<Index>(leaf, 1);
  std::vector<Extents> extents =
      by_heads ? split_by_heads(head_columns(parameter), parameter.heads, tensor_ranks())
               : by_grain(parameter, shard, unit, path);
  const Placement placement = by_input || parameter.is_vector()
                                  ? Placement::columns(std::move(extents))
                                  : Placement::rows(std::move(extents));
  if (present != Placement::replicated() && present != placement) {
    refuse("{}: {} asks for {} {}, but it is already {}. Shard it one way.", rule_->where(), path,
           parameter.name, to_string(placement), to_string(present));
  }
  present = placement;
}

Index Sharder::leaf_of(ValueId id, Split split, const std::string& path) const {
  const Parameter& parameter = graph_.parameter_of(id);
  Index head = split == Split::input ? head_sizes_[id] : 0;
  if (split == Split::heads) {
    for (const HeadRun& run : head_columns(parameter)) head = std::gcd(head, run.size);
  }
  if (head > kernel::Matmul::largest_leaf) {
    refuse("{}: {} has heads of {} features, and train.exact shards none above {}.", rule_->where(),
           path, head, kernel::Matmul::largest_leaf);
  }
  if (head > 0) return head;
  const Index features =
      split == Split::input ? parameter.columns : parameter.parts.back().features.size();
  return graph_.summation.feature_leaf(features);
}

std::vector<Extents> Sharder::by_grain(const Parameter& parameter, const Rule::Shard& shard,
                                       Index leaf, const std::string& path) {
  const Index grain = round_up(shard.grain > 0 ? shard.grain : default_grain, leaf);
  if (graph_.summation.is_exact && shard.grain > 0 && grain != shard.grain) {
    graph_.rounded_grains[shard.grain] = std::max(graph_.rounded_grains[shard.grain], grain);
  }
  const std::string units =
      leaf == 1 ? "features to split" : describe_leaves(graph_, leaf, "features");
  const std::vector<ParameterPart> all_inputs = {{"", {0, parameter.columns}}};
  std::vector<Extents> extents(tensor_ranks());
  for (const ParameterPart& part : shard.split == Split::input ? all_inputs : parameter.parts) {
    require_enough(divide_up(part.features.size(), leaf), units, path);
    const std::vector<Range> shards =
        split_by_grain(part.features.size(), tensor_ranks(), grain, leaf);
    for (int rank = 0; rank < tensor_ranks(); ++rank) {
      extents[rank].push_back(shards[rank].shifted(part.features.begin));
    }
  }
  return extents;
}

void Sharder::require_enough(Index count, std::string_view what, const std::string& path) {
  if (count >= tensor_ranks()) return;
  too_few_.emplace(
      count, fmt::format("{}: parallel.tensor.size is {}, but {} has only {} {}. Use {} or fewer.",
                         rule_->where(), tensor_ranks(), path, count, what, count));
}

}  // namespace plait
