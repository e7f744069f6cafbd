#include <algorithm>

#include "core/error.h"
#include "schedules/passes/graph_passes.h"

namespace plait {

void add_teacher(ScheduledGraph& student, ScheduledGraph teacher) {
  Graph& graph = student.graph;
  const ValueId logits = graph.teacher_logits.value();
  const Index ids = teacher.graph.values[teacher.graph.logits].type.features;
  if (ids != graph.values[logits].type.features) {
    refuse("it gives {} logits for each token, and the student gives {}.", ids,
           graph.values[logits].type.features);
  }
  const int first_unit = 1 + std::max(std::ranges::max(graph.nodes, {}, &Node::unit).unit,
                                      std::ranges::max(graph.values, {}, &ValueInfo::unit).unit);

  std::vector<ValueId> new_ids;  // By the teacher's own.
  for (ValueInfo& value : teacher.graph.values) {
    if (value.is(ValueInfo::Source::input)) {
      value.index = graph.declare(teacher.graph.inputs[value.index]);
    } else if (value.is(ValueInfo::Source::parameter)) {
      Parameter& parameter = graph.parameters.emplace_back(teacher.graph.parameters[value.index]);
      parameter.name.insert(0, teacher_prefix);
      parameter.storage = {Storage::Update::none, /*is_saved=*/false, parameter.storage.format};
      value.index = std::ssize(graph.parameters) - 1;
      value.unit += first_unit;
    }
    student.plans.push_back(teacher.plans[new_ids.size()]);
    new_ids.push_back(graph.add(std::move(value)));
  }
  student.plans[logits] = teacher.plans[teacher.graph.logits];
  new_ids[teacher.graph.logits] = logits;

  std::vector<Node>& nodes = teacher.graph.nodes;
  // Its own losses and histograms are not the run's.
  std::erase_if(nodes, [](const Node& node) { return node.outputs.empty(); });
  for (Node& node : nodes) {
    for (ValueId& id : node.inputs) id = new_ids[id];
    for (ValueId& id : node.outputs) id = new_ids[id];
    node.path.insert(0, teacher_prefix);
    node.unit += first_unit;
    node.checkpoint = -1;
  }
  // Within a stage the teacher runs first, so that its activations are gone before the student's
  // pile up.
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
  const auto objective = std::ranges::find(graph.nodes, true, &Node::in_objective);
  std::ranges::stable_sort(graph.nodes.begin(), objective, {}, &Node::stage);
  mark_gradients(graph);
}

}  // namespace plait
