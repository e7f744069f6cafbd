#include "schedules/passes/apply.h"

#include <cmath>
#include <set>
#include <span>

#include "core/error.h"
#include "core/graph/tracer.h"
#include "schedules/passes/balance.h"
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
  Applier(Trace trace, int tensor_ranks, Index sequence)
      : calls_(std::move(trace.calls)),
        graph_(std::move(trace.graph)),
        plans_(graph_.values.size()),
        sequence_(sequence) {
    graph_.tensor_ranks = tensor_ranks;
  }

  void apply(const Rule& rule) {
    rule_ = &rule;
    select();
    std::visit(*this, rule.primitive);
  }

  ScheduledGraph finish(int stages) && {
    if (stages > 1) number_stages(stages);
    return {std::move(graph_), std::move(plans_)};
  }

  void operator()(const Rule::Replace& /*done while tracing*/) {}

  void operator()(const Rule::Shard& shard) {
    if (shard.grain < 0) refuse("{}: the grain must be at least 1.", rule_->where());
    for (const ModuleCall* call : selected_) {
      bool has_parameters = false;
      for (const Node& node : nodes_of(*call)) {
        for (const ValueId id : node.inputs) {
          if (graph_.values[id].source != ValueInfo::Source::parameter) continue;
          has_parameters = true;
          shard_parameter(id, shard, call->path);
        }
      }
      if (!has_parameters) {
        refuse("{}: {} has no parameters to shard. Shard the module that computes its input.",
               rule_->where(), call->path);
      }
    }
  }

  void operator()(Sync to) {
    for (const ModuleCall* call : selected_) {
      for (const Node& node : nodes_of(*call)) plans_[node.output].reduce_to = to;
      plans_[call->output].sync_to = to;
    }
  }

  void operator()(DropoutSeeds seeds) {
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

 private:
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

  void shard_parameter(ValueId id, const Rule::Shard& shard, const std::string& path) {
    ValueInfo& value = graph_.values[id];
    const Parameter& parameter = graph_.parameters[value.index];
    if (shard.split == Split::input && parameter.is_vector) return;

    std::vector<Extents> extents =
        shard.split == Split::heads ? by_heads(parameter, path) : by_grain(parameter, shard, path);
    const Placement placement = shard.split == Split::input || parameter.is_vector
                                    ? Placement::columns(std::move(extents))
                                    : Placement::rows(std::move(extents));
    if (value.placement != Placement::replicated() && value.placement != placement) {
      refuse("{}: {} asks for {} {}, but it is already {}. Shard it one way.", rule_->where(), path,
             parameter.name, to_string(placement), to_string(value.placement));
    }
    value.placement = placement;
    plans_[id].follows_input = shard.split == Split::input && shard.grain == 0;
  }

  std::vector<Extents> by_heads(const Parameter& parameter, const std::string& path) const {
    if (!parameter.heads) {
      refuse("{}: {} has no heads to split. Only a QkvProjection has.", rule_->where(), path);
    }
    require_enough(parameter.heads->queries, "attention heads", path);
    return split_by_heads(*parameter.heads, graph_.tensor_ranks);
  }

  std::vector<Extents> by_grain(const Parameter& parameter, const Rule::Shard& shard,
                                const std::string& path) const {
    const std::vector<ParameterPart> all_inputs = {{"", {0, parameter.columns}}};
    std::vector<Extents> extents(graph_.tensor_ranks);
    for (const ParameterPart& part : shard.split == Split::input ? all_inputs : parameter.parts) {
      require_enough(part.features.size(), "features to split", path);
      const std::vector<Range> shards = split_by_grain(
          part.features.size(), graph_.tensor_ranks, shard.grain > 0 ? shard.grain : default_grain);
      for (int rank = 0; rank < graph_.tensor_ranks; ++rank) {
        extents[rank].push_back(shards[rank].shifted(part.features.begin));
      }
    }
    return extents;
  }

  void require_enough(Index count, std::string_view what, const std::string& path) const {
    if (count >= graph_.tensor_ranks) return;
    refuse("{}: parallel.tensor.size is {}, but {} has only {} {}. Use {} or fewer.",
           rule_->where(), graph_.tensor_ranks, path, count, what, count);
  }

  // A branch's residual sum stays on its stage, so that one value crosses the cut and not two.
  Index past_sums(Index end) const {
    const auto adds_previous = [&](Index node) {
      return graph_.nodes[node].op->name() == "add" &&
             std::ranges::count(graph_.nodes[node].inputs, graph_.nodes[node - 1].output) > 0;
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
  Index sequence_;
  std::set<Index> cuts_;  // The nodes that start a stage.
  int checkpoints_ = 0;
  const Rule* rule_ = nullptr;
  std::vector<const ModuleCall*> selected_;
};

}  // namespace

ScheduledGraph apply_schedule(const Module& model, const ScheduleRules& rules, int tensor_ranks,
                              int stages, Index sequence) {
  const auto substitute = [&](const std::string& path, const Module& original) {
    return with_replacements(rules, path, original);
  };
  Applier applier(trace(model, substitute), tensor_ranks, sequence);
  for (const Rule& rule : rules.list) applier.apply(rule);
  return std::move(applier).finish(stages);
}

}  // namespace plait
