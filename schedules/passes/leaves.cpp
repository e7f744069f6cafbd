#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

bool is_matrix(const Graph& graph, ValueId id) {
  return graph.is_parameter(id) && !graph.parameter_of(id).is_vector();
}

}  // namespace

std::vector<Index> input_head_sizes(const Graph& traced) {
  std::vector<Index> sizes(traced.values.size());
  for (const Node& node : traced.nodes) {
    if (node.inputs.size() > 1 && is_matrix(traced, node.inputs[1])) {
      sizes[node.inputs[1]] = std::max(sizes[node.inputs[1]], sizes[node.inputs[0]]);
      continue;
    }
    // The head size carries through any other operation that keeps the number of features.
    for (const ValueId output : node.outputs) {
      if (const HeadShapes* shapes = node.op->mixes_tokens())
        sizes[output] = shapes->output[0].size;
      for (const ValueId input : node.inputs) {
        if (traced.values[input].type.features != traced.values[output].type.features) continue;
        sizes[output] = std::max(sizes[output], sizes[input]);
      }
    }
  }
  return sizes;
}

void copy_leaves(const Graph& from, Graph& graph) {
  std::map<std::string_view, const ValueInfo*> by_name;
  for (const ValueInfo& value : from.values) {
    if (value.is(ValueInfo::Source::parameter)) by_name[from.parameters[value.index].name] = &value;
  }
  for (ValueInfo& value : graph.values) {
    if (!value.is(ValueInfo::Source::parameter)) continue;
    const auto found = by_name.find(graph.parameters[value.index].name);
    if (found == by_name.end()) continue;
    value.row_leaf = found->second->row_leaf;
    value.column_leaf = found->second->column_leaf;
  }
}

bool splits_tokens_of_a_matrix(const Graph& placed) {
  return std::ranges::any_of(placed.nodes, [&](const Node& node) {
    const auto is_trained_matrix = [&](ValueId id) {
      return is_matrix(placed, id) && placed.values[id].needs_gradient;
    };
    return placed.values[node.inputs[0]].placement[tensor_axis].is(Placement::Kind::tokens) &&
           std::ranges::any_of(node.inputs, is_trained_matrix);
  });
}

std::string describe_leaves(const Graph& graph, Index size, std::string_view terms) {
  if (graph.summation.in_fp8) {
    return fmt::format("blocks of {} {} that share a scale in fp8", size, terms);
  }
  const bool coarse = graph.summation.leaf_size == exact::LeafSize::coarse;
  return fmt::format("leaves of up to {} {}, which train.exact does not split{}", size, terms,
                     coarse ? " (train.fine_leaves=true may give more)" : "");
}

}  // namespace plait
