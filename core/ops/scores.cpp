#include "core/graph/emitter.h"
#include "core/ops/mean.h"
#include "core/ops/rewrites.h"

namespace plait {
namespace {

// Copies its input to a port.
class ScoreOp : public Op {
 public:
  explicit ScoreOp(const Input& port) : port_(port) {}

  std::string_view name() const override { return "score"; }
  bool has_gradient() const override { return false; }
  bool runs_in(Mode mode) const override { return mode == Mode::evaluation; }
  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{Placement::replicated()}, {}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    emitter.run(kernel::Copy{emitter.input(0), emitter.feed(port_)});
    return {};
  }

 private:
  Input port_;
};

}  // namespace

void attach_scores(Graph& graph, Scores scores) {
  const auto show = [&](ValueId id, const std::string& name) {
    const ValueType& type = graph.values[id].type;
    const Input port{.name = input::scores.name,
                     .type = {type.features, DType::f32, type.rows},
                     .number = static_cast<int>(graph.scores.size())};
    graph.declare(port);
    graph.scores.push_back(name);
    graph.nodes.push_back({.op = std::make_shared<ScoreOp>(port),
                           .inputs = {id},
                           .path = "objective",
                           .in_objective = true});
  };
  if (scores == Scores::references) {
    for (const ValueId id : graph.referenced) show(id, "reference");
  }
  if (scores != Scores::metrics) return;
  for (const Node& node : std::vector(graph.nodes)) {
    const auto* mean = dynamic_cast<const MeanOp*>(node.op.get());
    if (mean != nullptr && mean->metric().is_validated()) show(node.inputs[0], mean->metric().name);
  }
}

}  // namespace plait
