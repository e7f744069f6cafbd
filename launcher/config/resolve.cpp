#include "launcher/config/resolve.h"

#include "core/error.h"
#include "core/units.h"
#include "data/words.h"
#include "launcher/config/keys.h"
#include "launcher/config/yaml_schedule.h"

namespace plait {
namespace {

int data_size(const Config& config, int ranks) {
  const ParallelConfig& parallel = config.parallel;
  const Index replica = Index{parallel.pipeline} * parallel.tensor;
  const std::string job = counted(ranks, "rank");
  if (parallel.data && *parallel.data * replica != ranks) {
    refuse(
        "{0} is {1}, and {1} data x {2} pipeline x {3} tensor needs {4} ranks, but the job has "
        "{5}. Start it with 'mpirun -n {4}', or change the sizes.",
        config.name("parallel.data.size"), *parallel.data, parallel.pipeline, parallel.tensor,
        *parallel.data * replica, job);
  }
  if (ranks % replica != 0) {
    const bool blame_tensor = ranks % parallel.tensor != 0;
    refuse(
        "{0} is {1}, and {2} pipeline x {3} tensor needs a multiple of {4} ranks, but the job has "
        "{5}. Start it with 'mpirun -n {4}', or change the sizes.",
        config.name(blame_tensor ? "parallel.tensor.size" : "parallel.pipeline.size"),
        blame_tensor ? parallel.tensor : parallel.pipeline, parallel.pipeline, parallel.tensor,
        replica, job);
  }
  return static_cast<int>(ranks / replica);
}

void check_batch(const Config& config, int data) {
  const TrainConfig& train = config.train;
  if (train.global_batch % data != 0) {
    refuse("{} is {}, which the {} data ranks do not divide. Use a multiple, such as {}.",
           config.name("train.global_batch"), train.global_batch, data,
           round_up(train.global_batch, data));
  }
  const int share = train.global_batch / data;
  if (train.micro_batch && share % *train.micro_batch != 0) {
    refuse(
        "{} is {}, which does not divide a data rank's {} samples (train.global_batch {} / data "
        "size {}). Use a divisor, or auto.",
        config.name("train.micro_batch"), *train.micro_batch, share, train.global_batch, data);
  }
}

// Empty if none is registered under that name.
ScheduleFunction schedule_named(const Registry& registry, std::string_view name) {
  for (const auto& [known, schedule] : registry.schedules) {
    if (lower_case(known) == lower_case(name)) return schedule;
  }
  return {};
}

ScheduleFunction chosen_schedule(const Config& config, const Registry& registry,
                                 std::string_view model_type) {
  const Yaml& choice = config.schedule;
  if (choice.kind != Yaml::Kind::scalar) {
    const ScheduleFunction own = schedule_named(registry, model_type);
    return own && choice.kind == Yaml::Kind::null ? own : schedule_from_list(choice.items, own);
  }
  if (ScheduleFunction named = schedule_named(registry, choice.text)) return named;
  std::string known;
  for (const auto& [name, schedule] : registry.schedules) known += name + ", ";
  refuse("{} is '{}', which is not registered. Use {}or a list of primitives.",
         config.name("schedule"), choice.text, known);
}

}  // namespace

Layout resolve_layout_for_any_batch(const Config& config, int ranks, const ModelConfig& model) {
  const ParallelConfig& parallel = config.parallel;
  if (parallel.tensor > model.heads) {
    refuse("{0} is {1}, but the model has only {2} attention heads. Use {2} or fewer.",
           config.name("parallel.tensor.size"), parallel.tensor, model.heads);
  }
  if (parallel.chunks > 1 && parallel.order != PipelineOrder::interleaved) {
    refuse("{} is {}, but the order {} runs one chunk a rank. Use 1, or the order interleaved.",
           config.name("parallel.pipeline.chunks"), parallel.chunks, name_of(parallel.order));
  }
  return {.data = data_size(config, ranks),
          .pipeline = parallel.pipeline,
          .tensor = parallel.tensor,
          .zero = parallel.zero,
          .order = parallel.order,
          .chunks = parallel.chunks};
}

Layout resolve_layout(const Config& config, int ranks, const ModelConfig& model) {
  const Layout layout = resolve_layout_for_any_batch(config, ranks, model);
  check_batch(config, layout.data);
  return layout;
}

ScheduleFunction resolve_schedule(const Config& config, const Registry& registry,
                                  std::string_view model_type) {
  return [chosen = chosen_schedule(config, registry, model_type), frozen = config.freeze,
          origin = config.name("model.freeze")](Schedule& s, const ScheduleOptions& options) {
    chosen(s, options);
    for (const std::string& pattern : frozen) s.select(pattern, origin).freeze();
  };
}

ScheduleOptions schedule_options(const Config& config) {
  const ParallelConfig& parallel = config.parallel;
  return {.attention = config.attention,
          .grain = parallel.grain,
          .between_blocks = parallel.sequence_parallel ? Sync::sequence : Sync::replicated,
          .dropout_seeds = parallel.dropout_seeds,
          .recompute = parallel.recompute,
          .stages = parallel.pipeline * parallel.chunks};
}

}  // namespace plait
