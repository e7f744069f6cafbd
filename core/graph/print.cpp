#include "core/graph/print.h"

#include <utility>

#include <fmt/format.h>

namespace plait {
namespace {

std::string name_of(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.values[id];
  if (value.source == ValueInfo::Source::parameter) return graph.parameters[value.index].name;
  if (value.source == ValueInfo::Source::node) return fmt::format("%{}", id);
  return std::string(graph.inputs[value.index].name);
}

std::string names_of(const Graph& graph, const std::vector<ValueId>& ids) {
  std::string names;
  for (const ValueId id : ids) names += (names.empty() ? "" : ", ") + name_of(graph, id);
  return names;
}

std::string node_text(const Graph& graph, const Node& node) {
  std::string call = fmt::format("{}({})", node.op->name(), names_of(graph, node.inputs));
  if (node.outputs.empty()) return call;
  std::string placements;
  for (const ValueId id : node.outputs) {
    const ByAxis<Placement>& placement = graph.values[id].placement;
    placements += (placements.empty() ? "" : "; ") + to_string(placement[tensor_axis]);
    if (placement[context_axis].is(Placement::Kind::heads))
      placements += ", " + to_string(placement[context_axis]);
  }
  return fmt::format("{} = {}: {}", names_of(graph, node.outputs), call, placements);
}

std::string name_of(const Graph& graph, const StageCode& code, BufferId id) {
  const Buffer& buffer = code.buffers[id];
  switch (buffer.role) {
    case Buffer::Role::weight: return graph.parameters[buffer.index].name;
    case Buffer::Role::gradient: return "d." + graph.parameters[buffer.index].name;
    case Buffer::Role::input: return std::string(graph.inputs[buffer.index].name);
    case Buffer::Role::constant: return fmt::format("constant{}", buffer.index);
    case Buffer::Role::cache: return fmt::format("cache{}", buffer.index);
    case Buffer::Role::metric: return graph.metrics[buffer.index].name;
    case Buffer::Role::histogram: return fmt::format("histogram{}", buffer.index);
    case Buffer::Role::derived:
    case Buffer::Role::temporary: break;
  }
  return fmt::format("t{}", id);
}

std::string operand_text(const Tensor& tensor, const TensorNamer& name) {
  return fmt::format(" {}[{}x{}{}{}]", name(tensor), tensor.rows, tensor.columns,
                     tensor.contiguous() ? "" : fmt::format(" of {}", tensor.stride),
                     tensor.type == DType::f32 ? "" : fmt::format(" {}", name_of(tensor.type)));
}

template <class Work>
std::string operands_text(Work work, const TensorNamer& name) {
  std::string read, written, updated;
  for_each_tensor(work, [&](Tensor& tensor, Access access) {
    (access == Access::read    ? read
     : access == Access::write ? written
                               : updated) += operand_text(tensor, name);
  });
  return read + (written.empty() ? "" : " ->" + written) + (updated.empty() ? "" : " +>" + updated);
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  int stage = -1;
  for (const Node& node : graph.nodes) {
    if (std::exchange(stage, node.stage) != node.stage) text += fmt::format("stage {}\n", stage);
    text += fmt::format("  {:<28} {}{}\n", node.path, node_text(graph, node),
                        node.checkpoint < 0 ? "" : ", recomputed");
  }
  return text;
}

std::string to_string(const StageCode& code, const Graph& graph) {
  const TensorNamer name = [&](const Tensor& tensor) {
    return name_of(graph, code, tensor.buffer) +
           (tensor.address == 0 ? "" : fmt::format("+{}", tensor.address));
  };
  std::string text;
  const auto add_tensors = [&](std::string_view title, const std::vector<Tensor>& tensors) {
    if (tensors.empty()) return;
    text += title;
    for (const Tensor& tensor : tensors) text += operand_text(tensor, name);
    text += '\n';
  };
  const auto add_steps = [&](std::string_view title, const std::vector<Step>& steps) {
    if (!steps.empty()) text += fmt::format("{}\n", title);
    for (const Step& step : steps) {
      const auto line = [&](const auto& work) { return to_string(work, name); };
      if (step.phase == Step::Phase::start) continue;
      std::string group;
      if (std::holds_alternative<Transfer>(step.work)) {
        group = step.group == expert_tensor_group ? "expert and tensor" : name_of(Axis(step.group));
        group += ' ';
      }
      text += fmt::format("  {}{}\n", group, std::visit(line, step.work));
    }
  };
  add_tensors("receives", code.inputs);
  add_steps("forward", code.forward);
  add_tensors("sends", code.outputs);
  add_tensors("receives", code.output_gradients);
  add_steps("backward", code.backward);
  add_tensors("sends", code.input_gradients);
  add_steps("weight backward", code.weight_backward);
  return text;
}

std::string to_string(const Kernel& kernel, const TensorNamer& name) {
  return fmt::format("{}{}", name_of(kernel), operands_text(kernel, name));
}

std::string to_string(const Transfer& transfer, const TensorNamer& name) {
  return fmt::format("{}{}{}", name_of(transfer.kind), operands_text(transfer, name),
                     transfer.peer < 0 ? "" : fmt::format(", peer {}", transfer.peer));
}

}  // namespace plait
