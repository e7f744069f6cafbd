#include "schedules/passes/apply.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "core/mapped.h"
#include "core/ops/rewrites.h"
#include "schedules/passes/graph_passes.h"
#include "schedules/passes/shard.h"
#include "schedules/pattern.h"

namespace plait {
namespace {

Module with_replacements(const ScheduleRules& rules, const std::string& path, Module module) {
  for (const Rule& rule : rules.list) {
    const auto* replace = std::get_if<Rule::Replace>(&rule.primitive);
    if (replace == nullptr || !matches(rule.pattern, path)) continue;
    if (Module replaced = replace->replacement(module)) {
      module = std::move(replaced);
    } else if (!rule.optional) {
      refuse("{}: {} is not the kind of module that this replacement is for. Narrow '{}'.",
             rule.where(), path, rule.pattern);
    }
  }
  return module;
}

class Applier {
 public:
  Applier(Trace trace, const Mesh& mesh, Index sequence, const ScheduleRules& rules)
      : calls_(std::move(trace.calls)),
        graph_(std::move(trace.graph)),
        plans_(graph_.values.size()),
        sharder_(graph_),
        sequence_(sequence) {
    graph_.mesh = mesh;
    graph_.summation = rules.summation;
    for (Node& node : graph_.nodes) node.unit = unit_named(block_of(node.path));
    for (ValueInfo& value : graph_.values) {
      if (!value.is(ValueInfo::Source::parameter)) continue;
      value.unit = unit_named(block_of(graph_.parameters[value.index].name));
    }
  }

  void apply(const Rule& rule) {
    rule_ = &rule;
    select();
    if (!selected_.empty()) std::visit(*this, rule.primitive);
  }

  ScheduledGraph finish(int stages) && {
    sharder_.require_enough_to_split();
    if (stages > 1) number_stages(stages);
    mark_gradients(graph_);
    return {std::move(graph_), std::move(plans_), std::move(calls_)};
  }

  void operator()(const Rule::Replace& /*done while tracing*/) {
    for (const ModuleCall* call : selected_) {
      if (call->replaceable || rule_->optional) continue;
      refuse(
          "{}: {} does not have one input and one output, so it cannot be replaced. Replace a "
          "module around it or inside it.",
          rule_->where(), call->path);
    }
  }

  void operator()(const Rule::Shard& /*in the rule*/) {
    for (const ModuleCall* call : selected_) sharder_.shard(*rule_, *call, plans_);
  }

  void operator()(Sync to) {
    for (const ModuleCall* call : selected_) {
      for (const Node& node : graph_.nodes_in(call->nodes)) {
        for (const ValueId id : node.outputs) plans_[id].reduce_to = to;
      }
      for (const ValueId id : call->outputs) plans_[id].sync_to = to;
    }
  }

  void operator()(DropoutSeeds seeds) {
    if (graph_.summation.is_exact && seeds != DropoutSeeds::global) {
      refuse(
          "{}: train.exact needs global dropout seeds, since with others the masks depend on the "
          "layout. Set parallel.tensor.dropout_seeds to global.",
          rule_->where());
    }
    for (const ModuleCall* call : selected_) {
      for (Node& node : graph_.nodes_in(call->nodes)) {
        node.seeding = {.seed_per_rank = seeds == DropoutSeeds::per_rank,
                        .local_coordinates = seeds != DropoutSeeds::global};
      }
    }
  }

  // The chosen modules are evenly spaced, so that every pipeline stage saves its share.
  void operator()(const Rule::Checkpoint& checkpoint) {
    if (std::isnan(checkpoint.fraction) || checkpoint.fraction < 0 || checkpoint.fraction > 1) {
      refuse("{}: the fraction to checkpoint must be from 0 to 1.", rule_->where());
    }
    const auto due = [&](std::size_t count) {
      return std::ceil(count * checkpoint.fraction - 1e-9);
    };
    for (std::size_t i = 0; i < selected_.size(); ++i) {
      if (due(i + 1) == due(i)) continue;
      for (Node& node : graph_.nodes_in(selected_[i]->nodes)) node.checkpoint = checkpoints_;
      ++checkpoints_;
    }
  }

  void operator()(const Rule::Cut& cut) {
    std::set<Index> ends;
    for (const ModuleCall* call : selected_) ends.insert(past_sums(call->nodes.end));
    std::erase_if(ends, [&](Index end) { return end == 0 || end >= model_nodes_; });
    if (cut.balanced_stages == 0) return cuts_.merge(ends);

    if (cut.balanced_stages < 0 || cut.balanced_stages > std::ssize(ends) + 1) {
      refuse(
          "{}: {} pipeline stages are asked for, but cutting after every '{}' gives only {}. "
          "Lower parallel.pipeline.size or chunks.",
          rule_->where(), cut.balanced_stages, rule_->pattern, ends.size() + 1);
    }
    const std::vector<Index> candidates(ends.begin(), ends.end());
    std::vector<double> costs(candidates.size() + 1);
    for (Index node = 0, piece = 0; node < std::ssize(graph_.nodes); ++node) {
      if (ends.contains(node)) ++piece;
      costs[piece] += graph_.nodes[node].op->flops_per_token(sequence_);
    }
    for (const int piece : balanced_starts(costs, cut.balanced_stages)) {
      if (piece > 0) cuts_.insert(candidates[piece - 1]);
    }
  }

  void operator()(Rule::Freeze /*unused*/) {
    bool any = false;
    for (const ModuleCall* call : selected_) {
      for (const ValueId id : parameters_used_by(graph_, *call)) {
        graph_.parameters[graph_.values[id].index].storage.update = Storage::Update::none;
        any = true;
      }
    }
    if (!any) refuse("{}: '{}' has no parameters to freeze.", rule_->where(), rule_->pattern);
  }

  // A tied weight stays in the unit of the module that it is named after.
  void operator()(Rule::ZeroUnit /*unused*/) {
    for (const ModuleCall* call : selected_) {
      const int unit = unit_named(call->path);
      for (Node& node : graph_.nodes_in(call->nodes)) node.unit = unit;
      for (const ValueId id : parameters_used_by(graph_, *call)) {
        ValueInfo& value = graph_.values[id];
        if (graph_.parameters[value.index].name.starts_with(call->path + '.')) value.unit = unit;
      }
    }
  }

 private:
  int unit_named(const std::string& path) {
    return units_.emplace(path, units_.size()).first->second;
  }

  void select() {
    selected_.clear();
    for (const ModuleCall& call : calls_) {
      if (matches(rule_->pattern, call.path)) selected_.push_back(&call);
    }
    if (!selected_.empty() || rule_->optional) return;
    const std::string near = nearest_path(rule_->pattern, mapped(calls_, &ModuleCall::path));
    refuse("{}: the pattern '{}' matches no module. {}", rule_->where(), rule_->pattern,
           near.empty() ? "Without this rule, plait plan --graph shows the paths."
                        : fmt::format("The nearest path is '{}'.", near));
  }

  // A branch's residual sum stays on its stage, so that one value crosses the cut and not two.
  Index past_sums(Index end) const {
    const auto adds_previous = [&](Index node) {
      const std::vector<ValueId>& inputs = graph_.nodes[node].inputs;
      return graph_.nodes[node].op->name() == "add" &&
             std::ranges::find_first_of(inputs, graph_.nodes[node - 1].outputs) != inputs.end();
    };
    while (end > 0 && end < model_nodes_ && adds_previous(end)) ++end;
    return end;
  }

  void number_stages(int stages) {
    if (std::ssize(cuts_) + 1 != stages) {
      refuse(
          "schedule: the pipeline has {} stages (size x chunks), but the schedule's cuts make {}. "
          "Use cut_balanced, or cut in {} places.",
          stages, cuts_.size() + 1, stages - 1);
    }
    for (int node = 0, stage = 0; node < std::ssize(graph_.nodes); ++node) {
      if (cuts_.contains(node)) ++stage;
      graph_.nodes[node].stage = stage;
    }
  }

  std::vector<ModuleCall> calls_;
  Graph graph_;
  std::vector<ValuePlan> plans_;
  Sharder sharder_;
  Index sequence_;
  Index model_nodes_ = std::ranges::count(graph_.nodes, false, &Node::in_objective);
  std::map<std::string, int> units_;
  std::set<Index> cuts_;  // The nodes that start a stage.
  int checkpoints_ = 0;
  const Rule* rule_ = nullptr;
  std::vector<const ModuleCall*> selected_;
};

}  // namespace

Trace trace_replaced(const Module& model, const ScheduleRules& rules) {
  return trace(model, rules.objective, [&](const std::string& path, const Module& original) {
    return with_replacements(rules, path, original);
  });
}

ScheduledGraph apply_schedule(const Module& model, const ScheduleRules& rules, const Mesh& mesh,
                              int stages, Index sequence) {
  Trace trace = trace_replaced(model, rules);
  attach_adapters(trace.graph, rules.lora);
  attach_own_weights(trace.graph, rules.lora);
  Applier applier(std::move(trace), mesh, sequence, rules);
  for (const Rule& rule : rules.list) applier.apply(rule);
  return std::move(applier).finish(stages);
}

}  // namespace plait
