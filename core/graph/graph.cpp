#include "core/graph/graph.h"

#include <algorithm>
#include <cctype>
#include <functional>

#include "core/error.h"
#include "core/lora.h"

namespace plait {

ValueId Graph::add_parameter(Parameter parameter, bool placed_by_use) {
  parameters.push_back(std::move(parameter));
  return add({.source = ValueInfo::Source::parameter,
              .index = static_cast<int>(parameters.size()) - 1,
              .type = {.features = parameters.back().columns, .rows = RowSpace::parameter},
              .placed_by_use = placed_by_use});
}

int Graph::declare(const Input& input) {
  if (!has(input)) inputs.push_back({input});
  return index_of(input);
}

bool Graph::has(const Input& input) const {
  return std::count(inputs.begin(), inputs.end(), input) > 0;
}

int Graph::index_of(const Input& input) const {
  const auto found = std::find(inputs.begin(), inputs.end(), input);
  if (found == inputs.end()) fail("the graph has no input '{}'.", input.name);
  return static_cast<int>(found - inputs.begin());
}

int Graph::declare(const Metric& metric) {
  const auto index = std::ranges::find(metrics, metric.name, &Metric::name) - metrics.begin();
  if (index == std::ssize(metrics)) metrics.push_back(metric);
  return static_cast<int>(index);
}

std::vector<Region> regions_of(const Graph& graph, const ValueInfo& parameter,
                               const MeshRank& here) {
  const auto along = [&, &whole = graph.parameters[parameter.index]](Axis axis) {
    return parameter.placement[axis].regions(whole.rows, whole.columns, here.index(axis));
  };
  std::vector<Region> regions = along(tensor_axis);
  if (!parameter.is_expert_parallel()) return regions;
  const Region of_experts = along(expert_axis).front();
  for (Region& region : regions) region = intersect(region, of_experts);
  std::erase_if(regions, std::mem_fn(&Region::empty));
  return regions;
}

bool is_meant_for_fp8(const Parameter& parameter) {
  return parameter.is_block_matrix() && !is_adapter_parameter(parameter.name) &&
         !is_of_teacher(parameter.name);
}

bool multiplies_in_fp8(const Summation& summation, const Parameter& parameter) {
  const auto is_whole = [](const ParameterPart& part) {
    return part.features.size() % kernel::fp8_block == 0;
  };
  return summation.in_fp8 && is_meant_for_fp8(parameter) &&
         parameter.columns % kernel::fp8_block == 0 &&
         std::ranges::all_of(parameter.parts, is_whole);
}

void index_stages(Graph& graph) {
  graph.stages.assign(graph.nodes.back().stage + 1, {});
  std::vector<int> reached(graph.values.size(), -1);  // By value: the last stage that has it.
  for (Index index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    Stage& stage = graph.stages[node.stage];
    stage.nodes = {stage.nodes.empty() ? index : stage.nodes.begin, index + 1};
    for (const ValueId id : node.inputs) {
      ValueInfo& value = graph.values[id];
      ++value.uses;
      if (value.is(ValueInfo::Source::node)) {
        while (reached[id] < node.stage) graph.stages[++reached[id]].received.push_back(id);
      } else if (value.is(ValueInfo::Source::parameter) && reached[id] < node.stage) {
        if (reached[id] >= 0) graph.shared_parameters[id].insert({reached[id], node.stage});
        stage.parameters.push_back(id);
        reached[id] = node.stage;
      }
    }
    for (const ValueId id : node.outputs) reached[id] = node.stage;
  }
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  return uses;
}

void mark_gradients(Graph& graph) {
  const auto needs_gradient = [&](ValueId id) { return graph.values[id].needs_gradient; };
  for (ValueInfo& value : graph.values) {
    value.needs_gradient =
        value.is(ValueInfo::Source::parameter) && !graph.parameters[value.index].is_frozen();
  }
  for (const Node& node : graph.nodes) {
    const bool any = node.op->has_gradient() && std::ranges::any_of(node.inputs, needs_gradient);
    for (const ValueId id : node.outputs) graph.values[id].needs_gradient = any;
  }
}

Index max_sequence(const Graph& graph) {
  return graph.inputs[graph.index_of(input::positions)].most_ids;
}

std::vector<const Node*> attention_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) {
    if (node.op->attention() != nullptr) nodes.push_back(&node);
  }
  return nodes;
}

bool is_causal(const Graph& graph) {
  return std::ranges::all_of(attention_nodes(graph),
                             [](const Node* node) { return node->op->attention()->causal; });
}

bool has_recurrent_state(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.op->mixes_tokens() != nullptr && node.op->attention() == nullptr;
  });
}

double training_flops_per_token(const Graph& graph, Index sequence) {
  const auto is_frozen = [&](ValueId id) {
    return graph.is_parameter(id) && !graph.values[id].needs_gradient;
  };
  double flops = 0;
  const auto add = [&](const Node& node) {
    if (node.documents == input::second_documents) return;  // No token counts in both passes.
    const int passes = std::ranges::any_of(node.inputs, is_frozen) ? 2 : 3;
    flops += (is_of_teacher(node.path) ? 1 : passes) * node.op->flops_per_token(sequence);
  };
  for (const Node& node : graph.nodes) {
    add(node);
    if (const std::vector<Node>* parts = node.op->parts()) std::ranges::for_each(*parts, add);
  }
  return flops;
}

bool Parameter::is_block_matrix() const {
  return !is_vector() && role != Role::table && is_in_a_block(name);
}

std::string block_of(const std::string& path) {
  for (auto dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    if (std::isdigit(static_cast<unsigned char>(path[dot + 1])) != 0) {
      return path.substr(0, path.find('.', dot + 1));
    }
  }
  return path.substr(0, path.find('.'));
}

}  // namespace plait
