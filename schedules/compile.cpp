#include "schedules/compile.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/mapped.h"
#include "core/ops/rewrites.h"
#include "parallel/program/assemble.h"
#include "schedules/checks.h"
#include "schedules/passes/apply.h"
#include "schedules/passes/code_passes.h"
#include "schedules/passes/graph_passes.h"
#include "schedules/passes/weave.h"
#include "schedules/planning/costs.h"

namespace plait {
namespace {

// Whether `parity`'s baseline keeps the rule: a freeze, or a replacement that changes the
// parameters. Any other replacement should compute the same, which is what the baseline checks.
bool defines_model(const Rule& rule, const Module& model) {
  if (!rule.is<Rule::Replace>()) return rule.is<Rule::Freeze>();
  const auto shape = [](const Parameter& p) {
    return std::tie(p.name, p.rows, p.columns, p.storage);
  };
  return !std::ranges::equal(parameters_of(model), trace_replaced(model, {{rule}}).graph.parameters,
                             {}, shape, shape);
}

// Gives the model's own attention modules the kernels of their counterparts in `scheduled`.
void add_attention_kernels(ScheduleRules& rules, const Module& model, const Graph& scheduled) {
  const Graph own = trace_replaced(model, rules).graph;
  const std::vector<const Node*> nodes = attention_nodes(own);
  const std::vector<const Node*> counterparts = attention_nodes(scheduled);
  if (nodes.size() != counterparts.size()) return;
  const auto fields = [](const AttentionOptions& x) {
    return std::tie(x.flash, x.recompute, x.fast_softmax, x.causal_mask);
  };
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const AttentionOptions& wanted = counterparts[i]->op->attention()->options;
    if (fields(nodes[i]->op->attention()->options) == fields(wanted)) continue;
    rules.list.push_back(
        {nodes[i]->path, "", Rule::Replace{attention_kernel(wanted)}, /*optional=*/true});
  }
}

ScheduleRules whole_schedule(const Workload& workload) {
  ScheduleOptions options = workload.options;
  options.stages = workload.layout.simplified().stages();
  Schedule schedule;
  workload.schedule(schedule, options);
  ScheduleRules rules = schedule.rules();
  rules.lora = workload.lora;
  rules.objective = workload.objective.trace ? &workload.objective : nullptr;
  rules.summation = workload.summation;
  return rules;
}

ScheduleRules rules_of(const Workload& workload) {
  ScheduleRules rules = whole_schedule(workload);
  std::erase_if(rules.list, [&](const Rule& rule) {
    return workload.inspection.as_baseline && !rule.is<Rule::Checkpoint>() &&
           !defines_model(rule, workload.model);
  });
  return rules;
}

ScheduledGraph scheduled_graph(const Workload& workload, Index sequence) {
  ScheduleRules rules = rules_of(workload);
  Graph of_run;
  if (workload.inspection.as_baseline && workload.summation.is_exact) {
    of_run =
        apply_schedule(workload.model, whole_schedule(workload), {}, 1, workload.sequence).graph;
    add_attention_kernels(rules, workload.model, of_run);
  }
  ScheduledGraph scheduled =
      apply_schedule(workload.model, rules, workload.layout.mesh(),
                     workload.layout.simplified().stages(), workload.sequence);
  copy_leaves(of_run, scheduled.graph);
  require_room_for_ids(scheduled.graph, workload.vocabulary, sequence);
  if (!workload.lender) return scheduled;
  // Balanced cuts depend on the length and on the objective, and the weights lie where the lender's
  // have put them. Both graphs start with the model's nodes.
  const Graph lender = scheduled_graph(*workload.lender, workload.lender->sequence).graph;
  for (std::size_t index = 0; index < scheduled.graph.nodes.size(); ++index) {
    Node& node = scheduled.graph.nodes[index];
    if (!node.in_objective) node.stage = lender.nodes[index].stage;
  }
  return scheduled;
}

void keep_in_16_bits(Graph& graph, const Workload& workload, bool training) {
  for (Parameter& parameter : graph.parameters) {
    const auto stored = workload.half_types.find(parameter.name);
    if (stored == workload.half_types.end() || (training && !parameter.is_frozen())) continue;
    const bool can_read = workload.precision == DType::f32 || workload.precision == stored->second;
    if (can_read && !parameter.storage.format) parameter.storage.format = stored->second;
  }
}

void add_teacher_of(Workload workload, ScheduledGraph& student) {
  if (!workload.teacher) {
    refuse("the objective {} learns from a teacher. Name that model as distill.teacher.",
           workload.objective.name);
  }
  workload.model = workload.teacher->model;
  workload.schedule = workload.teacher->schedule;
  workload.lora = workload.teacher->lora;
  workload.half_types = workload.teacher->half_types;
  workload.objective = {};
  workload.summation.in_fp8 = false;
  try {
    ScheduledGraph teacher = scheduled_graph(workload, workload.sequence);
    keep_in_16_bits(teacher.graph, workload, /*training=*/false);
    add_teacher(student, std::move(teacher));
  } catch (const InputError& error) {
    refuse("distill.teacher: {}", error.what());
  }
}

// Renumbers the graph's parameters to match the workload's lender, and returns that lender, if any.
std::optional<Lender> borrow_weights(Graph& graph, const Workload& workload) {
  if (!workload.lender) return std::nullopt;
  Lender lender{training_graph(*workload.lender), workload.lender->optimizer};
  std::map<std::string_view, int> indices;
  for (const Parameter& one : lender.graph.parameters) indices.emplace(one.name, indices.size());
  for (ValueInfo& value : graph.values) {
    if (value.is(ValueInfo::Source::parameter))
      value.index = indices.at(graph.parameters[value.index].name);
  }
  graph.parameters = lender.graph.parameters;
  return lender;
}

Graph placed_graph(ScheduledGraph scheduled) {
  Graph graph = merge_reductions(place(std::move(scheduled)));
  fuse_qk_norms(graph);
  graph.splits_tokens_by_leaf = splits_tokens_of_a_matrix(graph);
  return graph;
}

Program with_parameters(Program program, const Graph& graph) {
  program.parameters = graph.parameters;
  return program;
}

// `slice`, if given, is `split_backward` or `keep_cache_writes`.
StageCode stage_code(const Graph& graph, int stage, const Layout& layout, int rank,
                     const BatchSpec& spec, void (*slice)(StageCode&) = nullptr,
                     bool overlaps = false) {
  StageCode code = emit_stage(graph, stage, layout.at(rank), spec);
  // Under adapters the activations are most of the memory, which is what LoRA is chosen to save.
  const auto is_under_adapters = [](const Parameter& parameter) {
    return !parameter.storage.is_saved && !is_of_teacher(parameter.name);
  };
  if (!spec.tuning.fast_adapters && std::ranges::any_of(graph.parameters, is_under_adapters)) {
    mark_cheap_steps_repeatable(code);
  }
  recompute(code);
  // ZeRO-3 is chosen so that no rank holds all the weights, in any form.
  multiply_in_fp8(code, graph, /*keeps_weights=*/layout.zero < 3 || layout.replicas() == 1);
  widen_nf4(code, spec);
  fuse(code, may_share_roundings(graph, spec));
  if (slice != nullptr) slice(code);
  overlap_transfers(code, overlaps);
  lay_out(code);
  return code;
}

BatchSpec batch_spec(const Workload& workload, const Graph& graph, const MeshRank& here) {
  return {.samples = workload.micro_batch,
          .sequence = workload.sequence,
          .precision = workload.precision,
          .seed = workload.seed,
          .tuning = workload.tuning,
          .dispatch = fastest_dispatch(graph, workload).first,
          .global_batch = workload.global_batch,
          .context_run = positions_of(graph, workload.sequence, here.index(context_axis))};
}

// By the rank's chunks.
std::vector<StageCode> training_code(const Workload& workload, const Graph& graph, int rank) {
  const Layout layout = workload.layout.simplified();
  const BatchSpec spec = batch_spec(workload, graph, layout.at(rank));
  const bool splits = layout.order == PipelineOrder::zero_bubble;
  return tabulated(layout.chunks, [&](int chunk) {
    return stage_code(graph, chunk * layout.pipeline + layout.at(rank).index(pipeline_axis), layout,
                      rank, spec, splits ? split_backward : nullptr, workload.overlaps());
  });
}

Weaves weaves_for(const std::vector<Action>& actions, const std::vector<StageCode>& own,
                  const Workload& workload, const Graph& graph, int rank) {
  if (std::ranges::none_of(actions, &Action::is_woven)) return {};
  const Layout layout = workload.layout.simplified();
  const int leader = layout.at(0).moved(pipeline_axis, layout.at(rank).index(pipeline_axis)).rank;
  const std::vector<StageCode> leaders =
      leader == rank ? own : training_code(workload, graph, leader);
  Weaves weaves;
  for (const Action& action : actions) {
    const std::pair stages = {action.forward_stage, action.stage};
    if (!action.is_woven() || weaves.contains(stages)) continue;
    const auto passes_in = [&](const std::vector<StageCode>& chunks) {
      return PassPair{chunks[stages.first / layout.pipeline].forward,
                      chunks[stages.second / layout.pipeline].backward};
    };
    weaves[stages] = weave(passes_in(own), passes_in(leaders), layout, workload.machine);
  }
  return weaves;
}

Program compile_batches(const Workload& workload, const Graph& graph, int rank, bool training,
                        const PipelineActions& actions, const std::optional<Lender>& lender = {}) {
  const Layout layout = workload.layout.simplified();
  const MeshRank here = layout.at(rank);
  BatchCode code{.spec = batch_spec(workload, graph, here), .optimizer = workload.optimizer};
  BatchSpec evaluation = code.spec;
  evaluation.mode = Mode::evaluation;

  for (int stage = here.index(pipeline_axis); stage < layout.stages(); stage += layout.pipeline) {
    code.evaluation.push_back(stage_code(graph, stage, layout, rank, evaluation));
  }
  if (training) {
    code.training = training_code(workload, graph, rank);
    code.weaves = weaves_for(actions.training[here.index(pipeline_axis)], code.training, workload,
                             graph, rank);
  }
  return assemble(graph, layout, rank, code, actions, lender);
}

// The model without a loss, and with all the logits on every tensor rank.
Graph logits_graph(Workload workload, Index sequence) {
  // The exact mode and fp8 have a say in where a lender's weights are split.
  if (!workload.lender) workload.summation = {};
  workload.objective = {};
  ScheduledGraph scheduled = scheduled_graph(workload, sequence);
  scheduled.graph.summation = {};
  scheduled.plans[scheduled.graph.logits].sync_to = Sync::replicated;
  Graph graph = placed_graph(std::move(scheduled));
  index_stages(graph);
  keep_in_16_bits(graph, workload, /*training=*/false);
  return graph;
}

PipelineActions actions_of(const Workload& workload) {
  return {workload.layout.simplified(), workload.micro_batches(), workload.overlaps()};
}

}  // namespace

Workload with_micro_batches(Workload workload, int micro_batches) {
  workload.global_batch = micro_batches * workload.micro_batch * workload.layout.data;
  return workload;
}

Workload for_scoring(Workload workload, Scores scores) {
  // Few samples at a time, since a last batch is padded. A pipeline needs some to fill it.
  const int pipeline = workload.layout.pipeline;
  const int micro_batches = pipeline > 1 ? std::min(workload.micro_batches(), 4 * pipeline) : 1;
  workload.scores = scores;
  return with_micro_batches(std::move(workload), micro_batches);
}

ScheduledModel scheduled_model(const Workload& workload) {
  ScheduleRules rules = rules_of(workload);
  std::erase_if(rules.list, [](const Rule& rule) {
    return !rule.is<Rule::Replace>() && !rule.is<Rule::Freeze>();
  });
  const Graph graph = apply_schedule(workload.model, rules, {}, 1, workload.sequence).graph;
  return {graph.parameters,
          first_changed_module(trace(workload.model), trace_replaced(workload.model, rules)),
          is_causal(graph),
          max_sequence(graph),
          adaptable_weights(graph),
          graph.teacher_logits.has_value(),
          std::ssize(graph.referenced)};
}

Graph training_graph(const Workload& workload) {
  ScheduledGraph scheduled = scheduled_graph(workload, workload.sequence);
  if (workload.inspection.has_probes) attach_probes(scheduled.graph, scheduled.calls);
  attach_choice_log(scheduled.graph, workload.inspection.choice_log);
  if (scheduled.graph.teacher_logits) add_teacher_of(workload, scheduled);
  attach_scores(scheduled.graph, workload.scores);
  hoist_objective(scheduled.graph);
  if (workload.has_documents) scheduled.graph.declare(input::documents);
  if (!workload.counts_every_token) {
    scheduled.graph.declare(input::counted_tokens);
    scheduled.graph.declare(input::counted_numbers);
  }
  Graph graph = placed_graph(std::move(scheduled));
  require_enough_for_context(graph, workload.sequence);
  require_whole_fp8_blocks(graph);
  if (workload.objective.shares_prompts) share_prompts(graph);
  fuse_cross_entropy(graph);
  run_logits_in_chunks(graph);
  index_stages(graph);
  keep_in_16_bits(graph, workload, /*training=*/true);
  return graph;
}

Program compile_training(const Workload& workload, int rank) {
  const Graph graph = training_graph(workload);
  return with_parameters(training_compiler(graph, workload)(rank), graph);
}

std::function<Program(int rank)> training_compiler(const Graph& graph, const Workload& workload) {
  if (!workload.lora.quantized.empty() && workload.lora.adapters.empty()) {
    refuse(
        "lora.quantize is nf4, but weights in 4 bits are frozen, and lora.rank is 0. Give a rank, "
        "such as 16.");
  }
  require_something_to_train(graph);
  return [&graph, workload, actions = actions_of(workload)](int rank) {
    return compile_batches(workload, graph, rank, /*training=*/true, actions);
  };
}

Program compile_evaluation(const Workload& workload, int rank) {
  Graph graph = training_graph(workload);
  keep_in_16_bits(graph, workload, /*training=*/false);
  const std::optional<Lender> lender = borrow_weights(graph, workload);
  return with_parameters(
      compile_batches(workload, graph, rank, /*training=*/false, actions_of(workload), lender),
      graph);
}

Program compile_decoding(const Workload& workload, const DecodingShape& shape, int rank,
                         WeightsFrom weights) {
  if (workload.layout.pipeline > 1) {
    refuse("generation does not use a pipeline. Set parallel.pipeline.size to 1.");
  }
  Workload whole_tokens = workload;
  whole_tokens.options.between_blocks = Sync::replicated;  // One token cannot be split among ranks.
  Graph graph = logits_graph(std::move(whole_tokens), shape.capacity);
  const std::optional<Lender> lender =
      weights == WeightsFrom::borrowed ? Lender{graph} : borrow_weights(graph, workload);
  require_room_for_logits(graph.values[graph.logits].type.features, workload.vocabulary);
  if (!is_causal(graph)) {
    refuse("the model's attention looks at later tokens, so it cannot generate text.");
  }

  if (has_recurrent_state(graph)) graph.declare(input::recurrent_positions);
  shrink_kv_caches(graph, workload.lora);

  BatchSpec spec{.mode = Mode::decoding,
                 .samples = shape.samples,
                 .precision = workload.precision,
                 .tuning = {.widens_nf4 = workload.tuning.widens_nf4},
                 .cache_capacity = shape.capacity};
  DecodingCode code{.decode = stage_code(graph, 0, workload.layout, rank, spec)};
  spec.sequence = shape.prefill_tokens;
  code.prefill = stage_code(graph, 0, workload.layout, rank, spec, keep_cache_writes);
  code.prefill_spec = spec;
  return with_parameters(assemble(graph, workload.layout, rank, code, lender), graph);
}

Program compile_logits(const Workload& workload, int rank, WeightsFrom weights) {
  const Graph graph = logits_graph(workload, workload.sequence);
  const BatchSpec spec{.mode = Mode::logits,
                       .sequence = workload.sequence,
                       .precision = workload.precision,
                       .tuning = {.widens_nf4 = workload.tuning.widens_nf4}};
  const DecodingCode code{.decode = stage_code(graph, 0, workload.layout, rank, spec),
                          .prefill_spec = spec};
  std::optional<Lender> lender;
  if (weights == WeightsFrom::borrowed) lender = Lender{graph};
  return with_parameters(assemble(graph, workload.layout, rank, code, lender), graph);
}

}  // namespace plait
