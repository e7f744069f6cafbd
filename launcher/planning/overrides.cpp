#include "launcher/planning/overrides.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/mapped.h"

namespace plait {

PlanSpec plan_spec(const Config& config) {
  const CheckpointConfig& saves = config.checkpoint;
  return {config.parallel,
          config.train.micro_batch,
          config.optimizer.offload,
          config.train.epochs ? std::nullopt : std::optional(config.train.steps),
          saves.background && (saves.every > 0 || saves.every_minutes > 0),
          config.keys};
}

SearchSpace search_space(const PlanSpec& spec, const ModelConfig& model, Workload workload,
                         int ranks) {
  const auto fixed = [&](std::string_view key, const auto& value) {
    return spec.keys.overrides(key) ? std::optional(value) : std::nullopt;
  };
  const ParallelConfig& parallel = spec.parallel;
  return {.workload = std::move(workload),
          .model = {model.layers, model.heads, model.mlp_hidden, model.vocab, model.experts},
          .ranks = ranks,
          .fixed = {.data = fixed("parallel.data.size", parallel.data),
                    .context = fixed("parallel.context.size", parallel.context),
                    .expert = fixed("parallel.expert.size", parallel.expert),
                    .pipeline = fixed("parallel.pipeline.size", parallel.pipeline),
                    .tensor = fixed("parallel.tensor.size", parallel.tensor),
                    .zero = fixed("parallel.data.zero", parallel.zero),
                    .chunks = fixed("parallel.pipeline.chunks", parallel.chunks),
                    .order = fixed("parallel.pipeline.order", parallel.order),
                    .grain = fixed("parallel.tensor.grain", parallel.grain),
                    .sequence_parallel =
                        fixed("parallel.tensor.sequence_parallel", parallel.sequence_parallel),
                    .recompute = fixed("parallel.recompute", parallel.recompute),
                    .micro_batch = fixed("train.micro_batch", spec.micro_batch),
                    .offload = fixed("optimizer.offload", spec.offload)}};
}

std::vector<Setting> changes_for(const PlanSpec& spec, const Candidate& candidate) {
  const Layout& layout = candidate.layout;
  ParallelConfig parallel = spec.parallel;
  if (parallel.data) parallel.data = layout.data;
  parallel.zero = layout.zero;
  parallel.context = layout.context;
  parallel.expert = layout.expert;
  parallel.pipeline = layout.pipeline;
  parallel.order = layout.order;
  parallel.chunks = layout.chunks;
  parallel.tensor = layout.tensor;
  parallel.grain = candidate.grain;
  parallel.sequence_parallel = candidate.sequence_parallel;
  parallel.recompute = candidate.recompute;
  const std::vector<Setting> before = settings_of({.parallel = spec.parallel,
                                                   .train = {.micro_batch = spec.micro_batch},
                                                   .optimizer = {.offload = spec.offload}});
  std::vector<Setting> changes = settings_of({.parallel = parallel,
                                              .train = {.micro_batch = candidate.micro_batch},
                                              .optimizer = {.offload = candidate.offload}});
  std::erase_if(changes,
                [&](const Setting& after) { return std::ranges::count(before, after) > 0; });
  return changes;
}

std::vector<std::string> overrides_for(const PlanSpec& spec, const Candidate& candidate) {
  return mapped(changes_for(spec, candidate),
                [](const Setting& s) { return fmt::format("{}={}", s.key, s.value); });
}

}  // namespace plait
