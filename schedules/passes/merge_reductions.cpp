#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

class Merger {
 public:
  explicit Merger(Graph graph)
      : graph_(std::move(graph)),
        producers_(graph_.values.size()),
        uses_(count_uses(graph_)),
        replacements_(graph_.nodes.size()) {
    for (Node& node : graph_.nodes) {
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
    ++uses_[graph_.logits];
  }

  Graph run() && {
    // From the end, so that each sum is met at its last addition.
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (is_addition(&node) && !replacement_of(node)) merge(node);
    }
    std::vector<Node> nodes;
    for (Node& node : graph_.nodes) {
      if (auto& own = replacement_of(node)) {
        std::ranges::move(*own, std::back_inserter(nodes));
      } else {
        nodes.push_back(std::move(node));
      }
    }
    graph_.nodes = std::move(nodes);
    return std::move(graph_);
  }

 private:
  // A term of a sum that comes from a reduction.
  struct Branch {
    Node* reduction = nullptr;
    std::vector<Node*> after;  // The operations between it and the sum, the last first.
  };

  struct Sum {
    std::vector<const Node*> additions;
    std::vector<Branch> branches;
    std::vector<ValueId> other_terms;
  };

  static bool is_addition(const Node* node) { return node != nullptr && node->op->name() == "add"; }

  std::optional<std::vector<Node>>& replacement_of(const Node& node) {
    return replacements_[&node - graph_.nodes.data()];
  }

  // Null unless the value is made on `user`'s stage, and for `user` alone.
  Node* sole_source(ValueId id, const Node& user) const {
    Node* source = producers_[id];
    return source != nullptr && uses_[id] == 1 && source->stage == user.stage ? source : nullptr;
  }

  std::optional<Branch> branch_to(ValueId term, const Node& addition) const {
    Branch branch;
    for (Node* node = sole_source(term, addition); node != nullptr;
         node = sole_source(node->inputs[0], *node)) {
      if (graph_.values[node->inputs[0]].placement[tensor_axis].is(Placement::Kind::partial)) {
        branch.reduction = node;
        return branch;
      }
      // A parameter with other uses must keep its kind of gradient.
      const auto is_shared = [&](ValueId id) { return uses_[id] > 1; };
      if (!node->op->takes_partial_sum() || std::ranges::any_of(node->inputs, is_shared)) break;
      branch.after.push_back(node);
    }
    return std::nullopt;
  }

  void collect(const Node& addition, Sum& sum) const {
    sum.additions.push_back(&addition);
    for (const ValueId term : addition.inputs) {
      if (const Node* source = sole_source(term, addition); is_addition(source)) {
        collect(*source, sum);
      } else if (std::optional<Branch> branch = branch_to(term, addition)) {
        sum.branches.push_back(std::move(*branch));
      } else {
        sum.other_terms.push_back(term);
      }
    }
  }

  // Takes the reduction out of a branch, and returns the partial sum that the branch then gives.
  ValueId leave_partial(const Branch& branch) {
    replacement_of(*branch.reduction).emplace();
    const ValueId partial = branch.reduction->inputs[0];
    if (branch.after.empty()) return partial;
    branch.after.back()->inputs[0] = partial;
    for (const Node* node : branch.after) {
      graph_.values[node->outputs[0]].placement[tensor_axis] = Placement::partial();
      // A partial sum's gradient is whole on every rank, and so is its bias's.
      for (const ValueId id : node->inputs) graph_.values[id].partial_gradient[tensor_axis] = false;
    }
    return branch.after.front()->outputs[0];
  }

  void merge(const Node& last) {
    Sum sum;
    collect(last, sum);
    if (sum.branches.size() < 2) return;
    for (const Node* addition : sum.additions) replacement_of(*addition).emplace();

    std::vector<Node> nodes;
    const auto append = [&](const Node& like, std::vector<ValueId> inputs, Placement placement) {
      ValueInfo value = graph_.values[last.outputs[0]];
      value.placement[tensor_axis] = std::move(placement);
      value.needs_gradient = std::ranges::any_of(
          inputs, [&](ValueId input) { return graph_.values[input].needs_gradient; });
      Node& node = nodes.emplace_back(last);
      node.op = like.op;
      node.inputs = std::move(inputs);
      return node.outputs[0] = graph_.add(std::move(value));
    };
    const Placement reduced = graph_.values[last.outputs[0]].placement[tensor_axis];
    ValueId total = leave_partial(sum.branches[0]);
    for (const Branch& branch : std::span(sum.branches).subspan(1)) {
      total = append(last, {total, leave_partial(branch)}, Placement::partial());
    }
    total = append(*sum.branches[0].reduction, {total}, reduced);
    for (const ValueId term : sum.other_terms) total = append(last, {term, total}, reduced);
    nodes.back().outputs[0] = last.outputs[0];
    replacement_of(last) = std::move(nodes);
  }

  Graph graph_;
  std::vector<Node*> producers_;  // By value.
  std::vector<int> uses_;         // By value.
  // By node: what takes its place, if it does not stay.
  std::vector<std::optional<std::vector<Node>>> replacements_;
};

}  // namespace

Graph merge_reductions(Graph placed) {
  // The exact mode rounds each branch before the sum, on one rank as on many.
  if (placed.mesh.sizes[tensor_axis] == 1 || !placed.summation.may_reorder()) return placed;
  return Merger(std::move(placed)).run();
}

}  // namespace plait
