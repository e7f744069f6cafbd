#include "launcher/planning/overrides.h"

#include <fmt/core.h>

namespace plait {

SearchSpace search_space(const Config& config, const ModelConfig& model, Workload workload,
                         int ranks) {
  const auto fixed = [&](std::string_view key, const auto& value) {
    return config.overrides(key) ? std::optional(value) : std::nullopt;
  };
  const ParallelConfig& parallel = config.parallel;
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
                    .micro_batch = fixed("train.micro_batch", config.train.micro_batch)}};
}

Config configured(Config config, const Candidate& candidate) {
  const Layout& layout = candidate.layout;
  ParallelConfig& parallel = config.parallel;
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
  config.train.micro_batch = candidate.micro_batch;
  return config;
}

std::vector<std::string> overrides_for(const Config& config, const Candidate& candidate) {
  const std::vector<Setting> before = settings_of(config);
  const std::vector<Setting> after = settings_of(configured(config, candidate));
  std::vector<std::string> overrides;
  for (std::size_t index = 0; index < after.size(); ++index) {
    const auto& [key, value] = after[index];
    if (value != before[index].value) overrides.push_back(fmt::format("{}={}", key, value));
  }
  return overrides;
}

}  // namespace plait
