#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/ops/rewrites.h"

namespace plait {
namespace {

// Over all ranks, what it shows adds up to the whole value.
class ProbeOp : public Op {
 public:
  explicit ProbeOp(int probe) : probe_(probe) {}

  std::string_view name() const override { return "probe"; }
  Signature place(const std::vector<Placement>& given) const override { return {given, {}}; }

  Backward emit(Emitter& emitter) const override {
    show(emitter, emitter.input(0), /*is_gradient=*/false);
    return [this](Emitter& emitter, Tensor /*none*/) {
      const Tensor gradient = emitter.take_gradient(0);
      if (!gradient) return;
      show(emitter, gradient, /*is_gradient=*/true);
      emitter.add_gradient(0, gradient);
    };
  }

 private:
  void show(Emitter& emitter, const Tensor& x, bool is_gradient) const {
    const Placement& placement = emitter.input_placement(0);
    ProbedPart part{probe_, is_gradient, emitter.token_rows(emitter.info(0)).begin};
    if (!placement.is(Placement::Kind::columns)) {
      if (emitter.rank() == 0 || placement.is(Placement::Kind::tokens)) emitter.show(x, part);
      return;
    }
    // Ranks that share a column have copies of its value, and terms of its gradient.
    const Extents& held = placement.extents[emitter.rank()];
    const Extents shown = is_gradient ? held : placement.own_runs(emitter.rank());
    Index end = 0;
    for (std::size_t run = 0; run < held.size(); ++run) {
      end += held[run].size();
      part.first_feature = shown[run].begin;
      if (!shown[run].empty()) emitter.show(x.slice_columns({end - shown[run].size(), end}), part);
    }
  }

  int probe_;
};

// By value. Those that are at no boundary have no names.
std::vector<Probe> describe_values(const Graph& graph, const std::vector<ModuleCall>& calls) {
  std::vector<Probe> probes(graph.values.size());
  std::vector<Index> producers(graph.values.size(), -1);
  for (Index node = std::ssize(graph.nodes) - 1; node >= 0; --node) {
    for (const ValueId id : graph.nodes[node].outputs) producers[id] = node;
    for (const ValueId id : graph.nodes[node].inputs)
      probes[id].first_user = graph.nodes[node].path;
  }
  for (const ModuleCall& call : std::views::reverse(calls)) {
    for (std::size_t index = 0; index < call.outputs.size(); ++index) {
      if (!call.nodes.contains(producers[call.outputs[index]])) continue;
      probes[call.outputs[index]].names.push_back(
          {fmt::format("output {} of {}", index, call.path), call.path});
    }
  }
  for (const ModuleCall& call : calls) {
    for (std::size_t index = 0; index < call.inputs.size(); ++index) {
      const ValueId id = call.inputs[index];
      if (producers[id] < 0) continue;
      probes[id].names.push_back(
          {fmt::format("input {} of {}", index, call.path), graph.nodes[producers[id]].path});
    }
  }
  return probes;
}

}  // namespace

void attach_probes(Graph& graph, const std::vector<ModuleCall>& calls) {
  std::vector<Probe> by_value = describe_values(graph, calls);
  for (const Node& node : std::exchange(graph.nodes, {})) {
    graph.nodes.push_back(node);
    for (const ValueId id : node.outputs) {
      const bool is_by_token = graph.values[id].type.rows == RowSpace::tokens;
      if (by_value[id].names.empty() || id == graph.logits || !is_by_token) continue;
      Node& probe = graph.nodes.emplace_back(node);
      probe.op = std::make_shared<ProbeOp>(graph.probes.size());
      probe.inputs = {id};
      probe.outputs.clear();
      graph.probes.push_back(std::move(by_value[id]));
    }
  }
}

}  // namespace plait
