#include <algorithm>
#include <map>
#include <tuple>

#include "core/error.h"
#include "core/ops/all_to_all.h"
#include "core/ops/redistribute.h"
#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

using enum Placement::Kind;

Placement placement_of(Sync sync) {
  return sync == Sync::sequence ? Placement::tokens() : Placement::replicated();
}

class Placer {
 public:
  explicit Placer(ScheduledGraph scheduled)
      : graph_(std::move(scheduled.graph)),
        plans_(std::move(scheduled.plans)),
        producers_(graph_.values.size()),
        used_(graph_.values.size()),
        regrouped_(graph_.values.size()) {
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      latest_.push_back(id);
      regrouped_[id] = plans_[id].may_gather;
    }
  }

  Graph run() && {
    for (Node& node : std::exchange(graph_.nodes, {})) place(node);
    graph_.logits = latest_[graph_.logits];
    return std::move(graph_);
  }

 private:
  void place(Node& node) {
    const std::vector<ValueId> traced_inputs = node.inputs;
    std::vector<Placement> given;
    for (ValueId& id : node.inputs) {
      if (plans_[id].follows_input && !used_[id]) follow_input(node, id, given[0]);
      id = latest_[id];
      given.push_back(placement(id));
    }

    Signature signature = node.op->place(given);
    const bool split = std::ranges::any_of(
        signature.outputs, [](const Placement& output) { return !output.is(replicated); });
    bool regrouped = signature.regroups_features;
    for (std::size_t i = 0; i < given.size(); ++i) {
      regrouped = regrouped || (!given[i].extents.empty() && regrouped_[traced_inputs[i]]);
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      ValueId& id = node.inputs[i];
      const Placement& needed = signature.inputs[i];
      if (graph_.is_parameter(id)) {
        use_parameter(node, id, needed, split);
      } else if (graph_.values[id].is(ValueInfo::Source::node) || given[i] != needed) {
        if (given[i].is(columns) && given[i] != needed && !regrouped) {
          refuse_split_input(node, traced_inputs[i], needed);
        }
        id = redistribute(node, id, needed, split && needed.is(replicated));
      }
    }

    graph_.nodes.push_back(node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      graph_.values[id].placement[tensor_axis] = std::move(signature.outputs[i]);
      producers_[id] = node.path;
      regrouped_[id] = regrouped;
      latest_[id] = synchronize(node, id);
    }
  }

  // Partial sums are reduced at once, so that no placement rule has to consider them.
  ValueId synchronize(const Node& node, ValueId output) {
    const ValuePlan& plan = plans_[output];
    std::optional<Sync> to = plan.sync_to;
    if (!to && placement(output).is(partial)) to = plan.reduce_to.value_or(Sync::replicated);
    return to ? redistribute(node, output, placement_of(*to), false) : output;
  }

  ValueId redistribute(const Node& at, ValueId id, const Placement& to, bool feeds_split) {
    const Placement from = placement(id);
    if (from == to && !feeds_split) return id;
    const bool takes_two_steps =
        to.is(replicated) ? from.is(columns) && feeds_split : from.is(columns) || from.is(tokens);
    if (takes_two_steps) {
      return redistribute(at, redistribute(at, id, Placement::replicated(), false), to,
                          feeds_split);
    }

    // Users of one value share its collectives, as attention and the MLP of a parallel block do.
    // Not in the exact mode: the cuts would then decide in which order their gradients are added.
    const auto key = std::tuple(id, to.kind, feeds_split, at.stage, at.checkpoint);
    const auto known = redistributed_.find(key);
    if (graph_.summation.may_reorder() && known != redistributed_.end() &&
        placement(known->second) == to) {
      return known->second;
    }

    ValueInfo value = graph_.values[id];
    value.source = ValueInfo::Source::node;
    value.placement[tensor_axis] = to;
    Node node = at;
    node.op = std::make_shared<RedistributeOp>(from, to, feeds_split);
    node.inputs = {id};
    node.outputs = {graph_.add(std::move(value))};
    graph_.nodes.push_back(std::move(node));
    return redistributed_[key] = graph_.nodes.back().outputs[0];
  }

  void follow_input(const Node& node, ValueId weight, const Placement& input) {
    if (!input.is(columns) || !input.unbroken()) return;
    const Index leaf = graph_.values[weight].column_leaf;
    for (const Extents& runs : input.extents) {
      if (leaf == 0 || runs[0].begin % leaf == 0) continue;
      if (plans_[weight].may_gather) return;
      refuse(
          "{}: its input is {}, but train.exact sums it in whole leaves of {} features. Give what "
          "computes the input a grain that is a multiple of {}.",
          node.path, to_string(input), leaf, leaf);
    }
    graph_.values[weight].placement[tensor_axis] = input;
  }

  void use_parameter(const Node& node, ValueId id, const Placement& needed, bool split) {
    ValueInfo& value = graph_.values[id];
    const std::string& name = graph_.parameters[value.index].name;
    if (value.placed_by_use) value.placement[tensor_axis] = needed;
    if (placement(id) != needed) {
      refuse("{}: placement conflict: {} is {}, but is needed {}. Change how it is sharded.",
             node.path, name, to_string(placement(id)), to_string(needed));
    }
    const bool partial_gradient =
        split && needed.is(replicated) && graph_.mesh.sizes[tensor_axis] > 1;
    if (used_[id] && value.partial_gradient[tensor_axis] != partial_gradient) {
      refuse(
          "{}: placement conflict: {} is tied between a module that is split by tokens and one "
          "that is not. Shard it, or sync this module's input.",
          node.path, name);
    }
    value.partial_gradient[tensor_axis] = partial_gradient;
    used_[id] = true;
  }

  [[noreturn]] void refuse_split_input(const Node& node, ValueId traced,
                                       const Placement& needed) const {
    refuse(
        "{}: placement conflict: its {} needs an input that is {}, but {} gives one that is {}. "
        "Shard the two alike, or sync what was sharded.",
        node.path.empty() ? "the model" : node.path, node.op->name(), to_string(needed),
        producers_[traced], to_string(placement(latest_[traced])));
  }

  const Placement& placement(ValueId id) const { return graph_.values[id].placement[tensor_axis]; }

  Graph graph_;
  // These five are by traced value.
  std::vector<ValuePlan> plans_;
  std::vector<std::string> producers_;
  std::vector<bool> used_;
  std::vector<bool> regrouped_;  // It may be gathered where it is needed whole.
  std::vector<ValueId> latest_;  // The value that stands for it once it has been synced.
  std::map<std::tuple<ValueId, Placement::Kind, bool, int, int>, ValueId> redistributed_;
};

// Whether the node's input can be the result of `mixer` by heads. Both mix tokens.
bool takes_as_it_is(const Node& node, std::size_t input, const Node& mixer) {
  const HeadShapes& taken = *node.op->mixes_tokens();
  const HeadShapes& given = *mixer.op->mixes_tokens();
  return mixer.stage == node.stage && mixer.context_grain == node.context_grain &&
         given.heads == taken.heads && given.output == taken.inputs[input];
}

// Puts all-to-alls around each operation that mixes tokens. Where one such operation alone takes
// another's result, that stays as it is.
void place_context(Graph& graph) {
  using To = AllToAllOp::To;
  const auto by_heads = [&](ValueId id) {
    ValueInfo value = graph.values[id];
    if (graph.mesh.sizes[context_axis] > 1) value.placement[context_axis] = {heads};
    value.type.rows = RowSpace::whole_samples;
    return graph.add(std::move(value));
  };
  const std::vector<int> uses = count_uses(graph);
  std::map<ValueId, Node> mixers;  // By their traced result.
  for (Node& node : std::exchange(graph.nodes, {})) {
    const HeadShapes* shapes = node.op->mixes_tokens();
    const auto append = [&](To to, const HeadColumns& columns, ValueId input, ValueId output) {
      Node& exchange = graph.nodes.emplace_back(node);
      exchange.op = std::make_shared<AllToAllOp>(to, shapes->heads, columns);
      exchange.inputs = {input};
      exchange.outputs = {output};
      return output;
    };
    for (std::size_t i = 0; shapes != nullptr && i < shapes->inputs.size(); ++i) {
      if (!AllToAllOp::is_needed(graph, shapes->inputs[i])) continue;
      ValueId& id = node.inputs[i];
      const auto mixer = mixers.find(id);
      id = mixer != mixers.end() && uses[id] == 1 && takes_as_it_is(node, i, mixer->second)
               ? mixer->second.outputs[0]
               : append(To::heads, shapes->inputs[i], id, by_heads(id));
    }
    graph.nodes.push_back(node);
    if (shapes == nullptr || !AllToAllOp::is_needed(graph, shapes->output)) continue;
    const ValueId result = graph.nodes.back().outputs[0] = by_heads(node.outputs[0]);
    mixers[node.outputs[0]] = graph.nodes.back();
    append(To::positions, shapes->output, result, node.outputs[0]);
  }
}

}  // namespace

Graph place(ScheduledGraph scheduled) {
  Graph graph = Placer(std::move(scheduled)).run();
  place_context(graph);
  return graph;
}

}  // namespace plait
