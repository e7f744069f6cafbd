#include "schedules/checks.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/exact.h"
#include "core/ops/rewrites.h"
#include "core/random.h"
#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

// By value: a hash of all the operations and parameters that it is computed from.
std::vector<std::uint64_t> fingerprints(const Graph& graph) {
  std::vector<std::uint64_t> prints;
  prints.reserve(graph.values.size());
  for (const ValueInfo& value : graph.values) {
    std::uint64_t print = mix(value.type.features, value.index);
    if (value.is(ValueInfo::Source::parameter)) {
      const Parameter& parameter = graph.parameters[value.index];
      print = site_key(mix(parameter.rows, parameter.columns), parameter.name);
    }
    prints.push_back(print);
  }
  for (const Node& node : graph.nodes) {
    const std::string formula = node.op->formula();
    std::uint64_t print = site_key(0, formula);
    for (const ValueId id : node.inputs) print = mix(print, prints[id]);
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
      prints[node.outputs[output]] = formula.empty() ? prints[node.inputs[0]] : mix(print, output);
    }
  }
  return prints;
}

void warn_of_ignored_attention(const Graph& graph, const AttentionOptions& asked,
                               const Reporter& reporter) {
  const std::vector<const Node*> nodes = attention_nodes(graph);
  using Option = std::pair<std::string_view, bool AttentionOptions::*>;
  for (const auto& [key, option] : {Option{"flash", &AttentionOptions::flash},
                                    Option{"recompute", &AttentionOptions::recompute},
                                    Option{"fast_softmax", &AttentionOptions::fast_softmax},
                                    Option{"causal_mask", &AttentionOptions::causal_mask}}) {
    const auto obeys = [&](const Node* x) {
      return x->op->attention()->options.*option == asked.*option;
    };
    if (nodes.empty() || std::ranges::any_of(nodes, obeys)) continue;
    reporter.warn(
        "attention.{} is {}, but the schedule gives that to no attention. Have it replace the "
        "attention modules with attention_kernel.",
        key, asked.*option);
  }
}

void warn_of_layers_in_bf16(const Graph& graph, const Reporter& reporter) {
  const auto stays = [&](const Parameter& parameter) {
    return is_meant_for_fp8(parameter) && !multiplies_in_fp8(graph.summation, parameter);
  };
  const auto first = std::ranges::find_if(graph.parameters, stays);
  if (!graph.summation.in_fp8 || first == graph.parameters.end()) return;
  reporter.warn(
      "train.precision is fp8, but {} of the blocks' {} matrices stay in bf16, since their sizes "
      "are no multiples of {}. The first is {}, whose parts are {} x {}.",
      std::ranges::count_if(graph.parameters, stays),
      std::ranges::count_if(graph.parameters, is_meant_for_fp8), kernel::fp8_block, first->name,
      first->parts.back().features.size(), first->columns);
}

bool any_value(const Graph& graph, const std::function<bool(const Placement&)>& is_so) {
  return std::ranges::any_of(
      graph.values, [&](const ValueInfo& value) { return is_so(value.placement[tensor_axis]); });
}

}  // namespace

void require_room_for_logits(Index logits, Index vocabulary) {
  if (logits >= vocabulary) return;
  refuse(
      "the model gives {} logits for each token, but the vocabulary has {} ids. Size its head by "
      "model.vocab.",
      logits, vocabulary);
}

void require_room_for_ids(const Graph& graph, Index vocabulary, Index sequence) {
  for (const GraphInput& ids : graph.inputs) {
    if (ids.most_ids == 0 || ids.most_ids >= vocabulary || ids.name == input::positions.name)
      continue;
    if (ids.smallest_table == "objective") require_room_for_logits(ids.most_ids, vocabulary);
    refuse("{}: it has rows for {} ids, but the vocabulary has {}. Size it by model.vocab.",
           ids.smallest_table, ids.most_ids, vocabulary);
  }
  const GraphInput& positions = graph.inputs[graph.index_of(input::positions)];
  if (positions.most_ids > 0 && positions.most_ids < sequence) {
    refuse(
        "{}: it has rows for {} positions, but a sequence has {} tokens. Make the sequence "
        "shorter, or the table longer.",
        positions.smallest_table, positions.most_ids, sequence);
  }
}

void require_enough_for_context(const Graph& graph, Index sequence) {
  const int ranks = graph.mesh.sizes[context_axis];
  const Leaves leaves = graph.summation.token_units(sequence);
  Index most = leaves.count(sequence);
  std::string cause =
      fmt::format("a sample has only {} {}", most,
                  leaves.size > 1 ? describe_leaves(graph, leaves.size, "tokens") : "tokens");
  for (const Node& node : graph.nodes) {
    const HeadShapes* shapes = node.op->mixes_tokens();
    if (shapes == nullptr) continue;
    const std::vector<Extents>& shards =
        graph.values[node.outputs[0]].placement[tensor_axis].extents;
    const Index heads = shapes->heads / std::max<Index>(1, std::ssize(shards));
    if (divide_up(heads, node.context_grain) >= most) continue;
    most = divide_up(heads, node.context_grain);
    cause = fmt::format("{} has only {} heads{}{}", node.path, heads,
                        shards.size() > 1 ? " on a tensor rank" : "",
                        most < heads ? fmt::format(", in grains of {}", node.context_grain) : "");
  }
  if (ranks > most)
    refuse("parallel.context.size is {}, but {}. Use {} or fewer.", ranks, cause, most);
}

void require_whole_fp8_blocks(const Graph& graph) {
  for (const ValueInfo& value : graph.values) {
    if (!value.is(ValueInfo::Source::parameter)) continue;
    const Parameter& parameter = graph.parameters[value.index];
    if (!multiplies_in_fp8(graph.summation, parameter)) continue;
    for (const Extents& runs : value.placement[tensor_axis].extents) {
      const auto cut = std::ranges::find_if(runs, [](Range run) {
        return run.begin % kernel::fp8_block != 0 || run.end % kernel::fp8_block != 0;
      });
      if (cut == runs.end()) continue;
      refuse(
          "parallel.tensor.size is {}, which gives a rank the features {} to {} of {}, but in fp8 "
          "each {} share a scale. Use a size that gives each rank such blocks of whole heads, or "
          "bf16.",
          graph.mesh.sizes[tensor_axis], cut->begin, cut->end - 1, parameter.name,
          kernel::fp8_block);
    }
  }
}

void require_something_to_train(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!node.outputs.empty() || !node.op->has_gradient()) continue;
    for (const ValueId id : node.inputs) {
      if (graph.values[id].needs_gradient) return;
    }
  }
  refuse(
      "the model has nothing to train: every parameter that its loss depends on is frozen. "
      "Freeze fewer modules.");
}

void warn_of_ignored_options(const Graph& graph, const Workload& workload,
                             const Reporter& reporter) {
  const ScheduleOptions& options = workload.options;
  warn_of_ignored_attention(graph, options.attention, reporter);
  warn_of_layers_in_bf16(graph, reporter);
  if (std::ranges::any_of(graph.nodes,
                          [](const Node& node) { return logits_scored(*node.op) > 0; })) {
    reporter.warn(
        "a micro-batch's logits are made whole, which takes much memory. They are made a few "
        "tokens at a time if only the loss uses them, and they come from a Linear that is whole "
        "or split by the vocabulary, with only arithmetic and activations after it.");
  }
  if (options.recompute > 0 &&
      std::ranges::none_of(graph.nodes, [](const Node& node) { return node.checkpoint >= 0; })) {
    reporter.warn(
        "parallel.recompute is {}, but the schedule recomputes nothing. Have it "
        "checkpoint the blocks.",
        options.recompute);
  }
  if (workload.layout.expert > 1 &&
      std::ranges::none_of(graph.values, &ValueInfo::is_expert_parallel)) {
    reporter.warn(
        "parallel.expert.size is {}, but {}", workload.layout.expert,
        std::ranges::none_of(graph.parameters, &Parameter::experts)
            ? "the model has no experts."
            : "the schedule leaves all experts on every rank. Have it shard them by experts.");
  }
  if (workload.layout.tensor == 1) return;

  for (const auto& [asked, rounded] : graph.rounded_grains) {
    reporter.warn(
        "train.exact rounds the grain of {} up to as much as {}, so that shards lie on "
        "whole leaves.",
        asked, rounded);
  }
  if (!any_value(graph, [](const Placement& x) { return !x.is(Placement::Kind::replicated); })) {
    reporter.warn(
        "parallel.tensor.size is {}, but the schedule splits nothing, so those ranks all do the "
        "same work. Have it shard the model's layers.",
        workload.layout.tensor);
  }
  if (options.between_blocks == Sync::sequence &&
      !any_value(graph, [](const Placement& x) { return x.is(Placement::Kind::tokens); })) {
    reporter.warn(
        "parallel.tensor.sequence_parallel is true, but the schedule splits no value by tokens. "
        "Have it sync to the options' between_blocks.");
  }
}

std::string first_changed_module(const Trace& original, const Trace& replaced) {
  const std::vector<std::uint64_t> before = fingerprints(original.graph);
  const std::vector<std::uint64_t> after = fingerprints(replaced.graph);
  if (before[original.graph.logits] == after[replaced.graph.logits]) return "";

  std::map<std::string_view, const ModuleCall*> originals;
  for (const ModuleCall& call : original.calls) originals[call.path] = &call;
  const ModuleCall* first = nullptr;
  for (const ModuleCall& call : replaced.calls) {
    const auto found = originals.find(call.path);
    if (found == originals.end() || (first != nullptr && first->nodes.end < call.nodes.end))
      continue;
    const bool same =
        std::ranges::equal(found->second->outputs, call.outputs,
                           [&](ValueId a, ValueId b) { return before[a] == after[b]; });
    // What follows a changed module without a node of its own only passes the change on.
    if (!same && (first == nullptr || call.path.starts_with(first->path + '.'))) first = &call;
  }
  return first != nullptr ? first->path : "the model";
}

}  // namespace plait
