#include "schedules/passes/apply.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "core/error.h"
#include "core/exact.h"
#include "core/kernels/matmul.h"
#include "core/ops/adapted_matmul.h"
#include "schedules/passes/balance.h"
#include "schedules/passes/leaves.h"
#include "schedules/pattern.h"

namespace plait {
namespace {

constexpr Index default_grain = 64;

Module with_replacements(const ScheduleRules& rules, const std::string& path, Module module) {
  for (const Rule& rule : rules.list) {
    const auto* replace = std::get_if<Rule::Replace>(&rule.primitive);
    if (replace == nullptr || !matches(rule.pattern, path)) continue;
    module = replace->replacement(module);
    if (!module) {
      refuse("{}: {} is not the kind of module that this replacement is for. Narrow '{}'.",
             rule.where(), path, rule.pattern);
    }
  }
  return module;
}

class Applier {
 public:
  Applier(Trace trace, const Mesh& mesh, Index sequence, bool exact)
      : calls_(std::move(trace.calls)),
        graph_(std::move(trace.graph)),
        plans_(graph_.values.size()),
        head_sizes_(input_head_sizes(graph_)),
        sequence_(sequence),
        tensor_ranks_(mesh.sizes[tensor_axis]) {
    graph_.mesh = mesh;
    graph_.exact = exact;
    for (Node& node : graph_.nodes) node.unit = unit_named(block_of(node.path));
    for (ValueInfo& value : graph_.values) {
      if (!value.is(ValueInfo::Source::parameter)) continue;
      value.unit = unit_named(block_of(graph_.parameters[value.index].name));
    }
  }

  void apply(const Rule& rule) {
    rule_ = &rule;
    select();
    std::visit(*this, rule.primitive);
  }

  ScheduledGraph finish(int stages) && {
    if (!too_few_.empty()) refuse("{}", too_few_.begin()->second);
    if (stages > 1) number_stages(stages);
    mark_gradients(graph_);
    return {std::move(graph_), std::move(plans_), std::move(calls_)};
  }

  void operator()(const Rule::Replace& /*done while tracing*/) {
    for (const ModuleCall* call : selected_) {
      if (call->replaceable) continue;
      refuse(
          "{}: {} does not have one input and one output, so it cannot be replaced. Replace a "
          "module around it or inside it.",
          rule_->where(), call->path);
    }
  }

  void operator()(const Rule::Shard& shard) {
    if (shard.grain < 0) refuse("{}: the grain must be at least 1.", rule_->where());
    for (const ModuleCall* call : selected_) {
      const std::vector<ValueId> parameters = parameters_of(*call);
      for (const ValueId id : parameters) shard_parameter(id, shard, call->path);
      if (parameters.empty()) {
        refuse("{}: {} has no parameters to shard. Shard the module that computes its input.",
               rule_->where(), call->path);
      }
    }
  }

  void operator()(Sync to) {
    for (const ModuleCall* call : selected_) {
      for (const Node& node : nodes_of(*call)) {
        for (const ValueId id : node.outputs) plans_[id].reduce_to = to;
      }
      for (const ValueId id : call->outputs) plans_[id].sync_to = to;
    }
  }

  void operator()(DropoutSeeds seeds) {
    if (graph_.exact && seeds != DropoutSeeds::global) {
      refuse(
          "{}: train.exact needs global dropout seeds, since with others the masks depend on the "
          "layout. Set parallel.tensor.dropout_seeds to global.",
          rule_->where());
    }
    for (const ModuleCall* call : selected_) {
      for (Node& node : nodes_of(*call)) {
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
      for (Node& node : nodes_of(*selected_[i])) node.checkpoint = checkpoints_;
      ++checkpoints_;
    }
  }

  void operator()(const Rule::Cut& cut) {
    std::set<Index> ends;
    for (const ModuleCall* call : selected_) ends.insert(past_sums(call->nodes.end));
    std::erase_if(ends, [&](Index end) { return end == 0 || end == std::ssize(graph_.nodes); });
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
      for (const ValueId id : parameters_of(*call)) {
        any = graph_.parameters[graph_.values[id].index].frozen = true;
      }
    }
    if (!any) refuse("{}: '{}' has no parameters to freeze.", rule_->where(), rule_->pattern);
  }

  // A tied weight stays in the unit of the module that it is named after.
  void operator()(Rule::ZeroUnit /*unused*/) {
    for (const ModuleCall* call : selected_) {
      const int unit = unit_named(call->path);
      for (Node& node : nodes_of(*call)) node.unit = unit;
      for (const ValueId id : parameters_of(*call)) {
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
    if (!selected_.empty()) return;
    std::vector<std::string> paths;
    paths.reserve(calls_.size());
    for (const ModuleCall& call : calls_) paths.push_back(call.path);
    const std::string near = nearest_path(rule_->pattern, paths);
    refuse("{}: the pattern '{}' matches no module. {}", rule_->where(), rule_->pattern,
           near.empty() ? "Without this rule, plait plan --graph shows the paths."
                        : fmt::format("The nearest path is '{}'.", near));
  }

  std::span<Node> nodes_of(const ModuleCall& call) {
    return std::span(graph_.nodes).subspan(call.nodes.begin, call.nodes.size());
  }

  std::vector<ValueId> parameters_of(const ModuleCall& call) {
    std::vector<ValueId> parameters;
    for (const Node& node : nodes_of(call)) {
      for (const ValueId id : node.inputs) {
        if (graph_.values[id].is(ValueInfo::Source::parameter)) parameters.push_back(id);
      }
    }
    return parameters;
  }

  void shard_parameter(ValueId id, const Rule::Shard& shard, const std::string& path) {
    Placement& present = graph_.values[id].placement[tensor_axis];
    const Parameter& parameter = graph_.parameters[graph_.values[id].index];
    if (graph_.values[id].placed_by_use) return;
    if (shard.split == Split::input && parameter.is_vector) return;

    const bool by_input = shard.split == Split::input;
    const Index leaf = graph_.exact ? leaf_of(id, shard.split, path) : 0;
    (by_input ? graph_.values[id].column_leaf : graph_.values[id].row_leaf) = leaf;
    std::vector<Extents> extents = shard.split == Split::heads
                                       ? by_heads(parameter, path)
                                       : by_grain(parameter, shard, std::max<Index>(leaf, 1), path);
    const Placement placement = by_input || parameter.is_vector
                                    ? Placement::columns(std::move(extents))
                                    : Placement::rows(std::move(extents));
    if (present != Placement::replicated() && present != placement) {
      refuse("{}: {} asks for {} {}, but it is already {}. Shard it one way.", rule_->where(), path,
             parameter.name, to_string(placement), to_string(present));
    }
    present = placement;
    plans_[id].follows_input = by_input && shard.grain == 0;
  }

  Index leaf_of(ValueId id, Split split, const std::string& path) const {
    const Parameter& parameter = graph_.parameters[graph_.values[id].index];
    Index head = split == Split::input ? head_sizes_[id] : 0;
    if (split == Split::heads && parameter.heads) head = parameter.heads->size;
    if (head > kernel::Matmul::largest_leaf) {
      refuse("{}: {} has heads of {} features, and train.exact shards none above {}.",
             rule_->where(), path, head, kernel::Matmul::largest_leaf);
    }
    if (head > 0) return head;
    return exact::feature_leaf(split == Split::input ? parameter.columns
                                                     : parameter.parts.back().features.size());
  }

  std::vector<Extents> by_heads(const Parameter& parameter, const std::string& path) {
    if (!parameter.heads) {
      refuse("{}: {} has no heads to split. Only a QkvProjection has.", rule_->where(), path);
    }
    require_enough(parameter.heads->queries, "attention heads", path);
    return split_by_heads(*parameter.heads, tensor_ranks_);
  }

  std::vector<Extents> by_grain(const Parameter& parameter, const Rule::Shard& shard, Index leaf,
                                const std::string& path) {
    const Index grain = round_up(shard.grain > 0 ? shard.grain : default_grain, leaf);
    if (shard.grain > 0 && grain != shard.grain) {
      graph_.rounded_grains[shard.grain] = std::max(graph_.rounded_grains[shard.grain], grain);
    }
    const std::string units =
        leaf == 1
            ? "features to split"
            : fmt::format("leaves of up to {} features, which train.exact does not split", leaf);
    const std::vector<ParameterPart> all_inputs = {{"", {0, parameter.columns}}};
    std::vector<Extents> extents(tensor_ranks_);
    for (const ParameterPart& part : shard.split == Split::input ? all_inputs : parameter.parts) {
      require_enough(divide_up(part.features.size(), leaf), units, path);
      const std::vector<Range> shards =
          split_by_grain(part.features.size(), tensor_ranks_, grain, leaf);
      for (int rank = 0; rank < tensor_ranks_; ++rank) {
        extents[rank].push_back(shards[rank].shifted(part.features.begin));
      }
    }
    return extents;
  }

  // The refusal waits for all the rules, so that it names a size that suits them all.
  void require_enough(Index count, std::string_view what, const std::string& path) {
    if (count >= tensor_ranks_) return;
    too_few_.emplace(
        count,
        fmt::format("{}: parallel.tensor.size is {}, but {} has only {} {}. Use {} or fewer.",
                    rule_->where(), tensor_ranks_, path, count, what, count));
  }

  // A branch's residual sum stays on its stage, so that one value crosses the cut and not two.
  Index past_sums(Index end) const {
    const auto adds_previous = [&](Index node) {
      const std::vector<ValueId>& inputs = graph_.nodes[node].inputs;
      return graph_.nodes[node].op->name() == "add" &&
             std::ranges::find_first_of(inputs, graph_.nodes[node - 1].outputs) != inputs.end();
    };
    while (end > 0 && end < std::ssize(graph_.nodes) && adds_previous(end)) ++end;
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
  std::vector<Index> head_sizes_;  // As `input_head_sizes` gives them.
  Index sequence_;
  int tensor_ranks_;
  std::map<std::string, int> units_;
  std::set<Index> cuts_;                  // The nodes that start a stage.
  std::map<Index, std::string> too_few_;  // Refusals, by the most tensor ranks that they allow.
  int checkpoints_ = 0;
  const Rule* rule_ = nullptr;
  std::vector<const ModuleCall*> selected_;
};

}  // namespace

Trace trace_replaced(const Module& model, const ScheduleRules& rules) {
  return trace(model, [&](const std::string& path, const Module& original) {
    return with_replacements(rules, path, original);
  });
}

ScheduledGraph apply_schedule(const Module& model, const ScheduleRules& rules, const Mesh& mesh,
                              int stages, Index sequence) {
  Trace trace = trace_replaced(model, rules);
  attach_adapters(trace.graph, rules.lora);
  Applier applier(std::move(trace), mesh, sequence, rules.exact);
  for (const Rule& rule : rules.list) applier.apply(rule);
  return std::move(applier).finish(stages);
}

}  // namespace plait
