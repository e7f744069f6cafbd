#include "core/graph/print.h"

#include <utility>

#include <fmt/ranges.h>

#include "core/mapped.h"

namespace plait {
namespace {

std::string name_of(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.values[id];
  if (value.source == ValueInfo::Source::parameter) return graph.parameters[value.index].name;
  if (value.source == ValueInfo::Source::node) return fmt::format("%{}", id);
  return std::string(graph.inputs[value.index].name);
}

std::string names_of(const Graph& graph, const std::vector<ValueId>& ids) {
  const auto names = mapped(ids, [&](ValueId id) { return name_of(graph, id); });
  return fmt::to_string(fmt::join(names, ", "));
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

std::string to_string(const Kernel& kernel, const TensorNamer& name) {
  return fmt::format("{}{}", name_of(kernel), operands_text(kernel, name));
}

std::string to_string(const Transfer& transfer, const TensorNamer& name) {
  return fmt::format("{}{}{}", name_of(transfer.kind), operands_text(transfer, name),
                     transfer.peer < 0 ? "" : fmt::format(", peer {}", transfer.peer));
}

}  // namespace plait
