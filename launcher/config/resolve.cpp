#include "launcher/config/resolve.h"

#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "data/words.h"
#include "launcher/config/keys.h"
#include "launcher/config/yaml_schedule.h"

namespace plait {
namespace {

int data_size(const ParallelConfig& parallel, int ranks, const KeyPlaces& keys) {
  const Index replica = Index{parallel.context} * parallel.pipeline * parallel.tensor;
  const std::string job = counted(ranks, "rank");
  const std::string sizes =
      fmt::format("{}{} pipeline x {} tensor",
                  parallel.context > 1 ? fmt::format("{} context x ", parallel.context) : "",
                  parallel.pipeline, parallel.tensor);
  if (parallel.data && (ranks % replica != 0 || *parallel.data != ranks / replica)) {
    refuse(
        "{0} is {1}, and {1} data x {2} needs {3:.0f} ranks, but the job has {4}. Start it with "
        "'mpirun -n {3:.0f}', or change the sizes.",
        keys.name("parallel.data.size"), *parallel.data, sizes, 1.0 * *parallel.data * replica,
        job);
  }
  if (ranks % replica != 0) {
    std::pair blamed = {"parallel.pipeline.size", parallel.pipeline};
    if (ranks / parallel.tensor % parallel.context != 0)
      blamed = {"parallel.context.size", parallel.context};
    if (ranks % parallel.tensor != 0) blamed = {"parallel.tensor.size", parallel.tensor};
    refuse(
        "{0} is {1}, and {2} needs a multiple of {3} ranks, but the job has {4}. Start it with "
        "'mpirun -n {3}', or change the sizes.",
        keys.name(blamed.first), blamed.second, sizes, replica, job);
  }
  return static_cast<int>(ranks / replica);
}

void check_experts(const ParallelConfig& parallel, int data, const ModelConfig& model,
                   const KeyPlaces& keys) {
  const std::string key = keys.name("parallel.expert.size");
  if (model.experts > 0 && parallel.expert > model.experts) {
    refuse("{0} is {1}, but the model has only {2} experts. Use {2} or fewer.", key,
           parallel.expert, model.experts);
  }
  if (data * parallel.context % parallel.expert == 0) return;
  refuse(
      "{} is {}, which must divide data x context, {} x {}. Start it with 'mpirun -n {}', or "
      "change the sizes.",
      key, parallel.expert, data, parallel.context,
      std::lcm(Index{parallel.expert}, parallel.context) * parallel.pipeline * parallel.tensor);
}

// Empty if none is registered under that name.
ScheduleFunction schedule_named(const Registry& registry, std::string_view name) {
  for (const auto& [known, schedule] : registry.schedules) {
    if (lower_case(known) == lower_case(name)) return schedule;
  }
  return {};
}

ScheduleFunction chosen_schedule(const Yaml& choice, const Registry& registry,
                                 std::string_view model_type, const KeyPlaces& keys) {
  if (choice.kind != Yaml::Kind::scalar) {
    const ScheduleFunction own = schedule_named(registry, model_type);
    return own && choice.kind == Yaml::Kind::null ? own : schedule_from_list(choice.items, own);
  }
  if (ScheduleFunction named = schedule_named(registry, choice.text)) return named;
  std::string known;
  for (const auto& [name, schedule] : registry.schedules) known += name + ", ";
  refuse("{} is '{}', which is not registered. Use {}or a list of primitives.",
         keys.name("schedule"), choice.text, known);
}

}  // namespace

Layout resolve_layout(const ParallelConfig& parallel, int ranks, const ModelConfig& model,
                      const KeyPlaces& keys) {
  if (parallel.tensor > model.heads) {
    refuse("{0} is {1}, but the model has only {2} attention heads. Use {2} or fewer.",
           keys.name("parallel.tensor.size"), parallel.tensor, model.heads);
  }
  if (const int most = model.heads / parallel.tensor; parallel.context > most) {
    refuse(
        "{} is {}, but context x tensor ranks can be at most the {} attention heads. Use {} or "
        "fewer.",
        keys.name("parallel.context.size"), parallel.context, model.heads, most);
  }
  if (parallel.chunks > 1 && parallel.order != PipelineOrder::interleaved) {
    refuse("{} is {}, but the order {} runs one chunk a rank. Use 1, or the order interleaved.",
           keys.name("parallel.pipeline.chunks"), parallel.chunks, name_of(parallel.order));
  }
  const int data = data_size(parallel, ranks, keys);
  check_experts(parallel, data, model, keys);
  return {.data = data,
          .pipeline = parallel.pipeline,
          .tensor = parallel.tensor,
          .zero = parallel.zero,
          .order = parallel.order,
          .chunks = parallel.chunks,
          .context = parallel.context,
          .expert = parallel.expert};
}

Layout resolve_layout(const ParallelConfig& parallel, const TrainConfig& train, int ranks,
                      const ModelConfig& model, const KeyPlaces& keys) {
  const Layout layout = resolve_layout(parallel, ranks, model, keys);
  const int data = layout.data;
  if (train.global_batch % data != 0) {
    refuse("{} is {}, which the {} data ranks do not divide. Use a multiple, such as {}.",
           keys.name("train.global_batch"), train.global_batch, data,
           round_up(train.global_batch, data));
  }
  const int share = train.global_batch / data;
  if (train.micro_batch && share % *train.micro_batch != 0) {
    refuse(
        "{} is {}, which does not divide a data rank's {} samples (train.global_batch {} / data "
        "size {}). Use a divisor, or auto.",
        keys.name("train.micro_batch"), *train.micro_batch, share, train.global_batch, data);
  }
  return layout;
}

ScheduleFunction resolve_schedule(const Yaml& choice, const std::vector<std::string>& frozen,
                                  const Registry& registry, std::string_view model_type,
                                  const KeyPlaces& keys) {
  return [chosen = chosen_schedule(choice, registry, model_type, keys), frozen,
          origin = keys.name("model.freeze")](Schedule& s, const ScheduleOptions& options) {
    chosen(s, options);
    for (const std::string& pattern : frozen) s.select(pattern, origin).freeze();
  };
}

ScheduleOptions schedule_options(const ParallelConfig& parallel,
                                 const AttentionOptions& attention) {
  return {.attention = attention,
          .grain = parallel.grain,
          .between_blocks = parallel.sequence_parallel ? Sync::sequence : Sync::replicated,
          .dropout_seeds = parallel.dropout_seeds,
          .recompute = parallel.recompute,
          .stages = parallel.pipeline * parallel.chunks};
}

}  // namespace plait
