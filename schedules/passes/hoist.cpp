#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/mapped.h"
#include "schedules/passes/graph_passes.h"

namespace plait {

void hoist_objective(Graph& scheduled) {
  std::vector<Node>& nodes = scheduled.nodes;
  const Index of_model = std::ranges::count(nodes, false, &Node::in_objective);
  const auto of_objective = std::views::iota(of_model, std::ssize(nodes));
  // The model's node that each node follows, and that each value's producer does. -1: none so far.
  std::vector<Index> anchors(nodes.size(), -1);
  std::vector<Index> producers(scheduled.values.size(), -1);
  for (Index index = 0; index < std::ssize(nodes); ++index) {
    Index& anchor = anchors[index] = index < of_model ? index : -1;
    for (const ValueId id : nodes[index].inputs) anchor = std::max(anchor, producers[id]);
    for (const ValueId id : nodes[index].outputs) producers[id] = anchor;
  }
  // What depends on the batch alone goes with its first user.
  std::vector<Index> first_users(scheduled.values.size(), of_model - 1);
  for (const Index index : std::views::reverse(of_objective)) {
    Index first = of_model - 1;
    for (const ValueId id : nodes[index].outputs) first = std::min(first, first_users[id]);
    if (anchors[index] < 0) anchors[index] = first;
    for (const ValueId id : nodes[index].inputs) {
      first_users[id] = std::min(first_users[id], anchors[index]);
    }
  }

  for (const Index index : of_objective) {
    Node& node = nodes[index];
    const Node& anchor = nodes[anchors[index]];
    node.stage = anchor.stage;
    node.checkpoint = anchor.checkpoint;
    if (node.path == "objective") node.unit = anchor.unit;
  }
  std::vector<Index> order(nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index index) { return anchors[index]; });
  nodes = mapped(order, [&](Index index) { return std::move(nodes[index]); });
}

}  // namespace plait
