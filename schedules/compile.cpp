#include "schedules/compile.h"

#include "core/error.h"
#include "core/graph/emitter.h"
#include "core/ops/loss.h"
#include "parallel/program/assemble.h"
#include "schedules/passes/apply.h"
#include "schedules/passes/fuse.h"
#include "schedules/passes/merge_reductions.h"
#include "schedules/passes/place.h"
#include "schedules/passes/recompute.h"
#include "schedules/passes/slice.h"

namespace plait {
namespace {

ScheduledGraph scheduled_graph(const Workload& workload) {
  ScheduleOptions options = workload.options;
  options.stages = workload.layout.simplified().stages();
  Schedule schedule;
  workload.schedule(schedule, options);
  ScheduleRules rules = schedule.rules();
  std::erase_if(rules.list, [&](const Rule& rule) {
    return workload.only_checkpoints && !std::holds_alternative<Rule::Checkpoint>(rule.primitive);
  });
  return apply_schedule(workload.model, rules, workload.layout.tensor, options.stages,
                        workload.sequence);
}

StageCode stage_code(const Graph& graph, int stage, int tensor_rank, const BatchSpec& spec) {
  StageCode code = emit_stage(graph, stage, tensor_rank, spec);
  recompute(code);
  fuse(code);
  return code;
}

Program compile_batches(const Workload& workload, const Graph& graph, int rank, bool training,
                        const PipelineActions& actions) {
  const Layout layout = workload.layout.simplified();
  const MeshRank here = layout.at(rank);
  BatchCode code{.spec = {.samples = workload.micro_batch,
                          .sequence = workload.sequence,
                          .precision = workload.precision,
                          .seed = workload.seed,
                          .loss_rows = workload.loss_rows,
                          .stores_attention_dropout = workload.stores_attention_dropout},
                 .optimizer = workload.optimizer};
  BatchSpec evaluation = code.spec;
  evaluation.mode = Mode::evaluation;

  for (int stage = here.index(pipeline_axis); stage < layout.stages(); stage += layout.pipeline) {
    code.evaluation.push_back(stage_code(graph, stage, here.index(tensor_axis), evaluation));
    if (!training) continue;
    code.training.push_back(stage_code(graph, stage, here.index(tensor_axis), code.spec));
    if (layout.order == PipelineOrder::zero_bubble) split_backward(code.training.back());
  }
  return assemble(graph, layout, rank, code, actions);
}

PipelineActions actions_of(const Workload& workload) {
  return {workload.layout.simplified(), workload.micro_batches()};
}

}  // namespace

Workload with_micro_batches(Workload workload, int micro_batches) {
  workload.global_batch = micro_batches * workload.micro_batch * workload.layout.data;
  return workload;
}

Graph training_graph(const Workload& workload) {
  ScheduledGraph scheduled = scheduled_graph(workload);
  append_loss(scheduled.graph);
  scheduled.plans.emplace_back();
  Graph graph = merge_reductions(place(std::move(scheduled)));
  fuse_head_into_loss(graph);
  return graph;
}

Program compile_training(const Workload& workload, int rank) {
  return training_compiler(training_graph(workload), workload)(rank);
}

std::function<Program(int rank)> training_compiler(const Graph& graph, const Workload& workload) {
  return [&graph, workload, actions = actions_of(workload)](int rank) {
    return compile_batches(workload, graph, rank, /*training=*/true, actions);
  };
}

Program compile_evaluation(const Workload& workload, int rank) {
  return compile_batches(workload, training_graph(workload), rank, /*training=*/false,
                         actions_of(workload));
}

Program compile_decoding(const Workload& workload, const DecodingShape& shape, int rank) {
  if (workload.layout.pipeline > 1) {
    refuse("generation does not use a pipeline. Set parallel.pipeline.size to 1.");
  }
  ScheduledGraph scheduled = scheduled_graph(workload);
  scheduled.plans[scheduled.graph.result()].sync_to = Sync::replicated;
  const Graph graph = merge_reductions(place(std::move(scheduled)));

  const int tensor_rank = workload.layout.at(rank).index(tensor_axis);
  BatchSpec spec{.mode = Mode::decoding,
                 .samples = shape.samples,
                 .precision = workload.precision,
                 .cache_capacity = shape.capacity};
  DecodingCode code{.decode = stage_code(graph, 0, tensor_rank, spec)};
  spec.sequence = shape.prefill_tokens;
  code.prefill = stage_code(graph, 0, tensor_rank, spec);
  code.prefill_spec = spec;
  keep_cache_writes(code.prefill);
  return assemble(graph, workload.layout, rank, code);
}

}  // namespace plait
