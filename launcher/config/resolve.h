#pragma once

// From a config's sections to what the compiler takes.

#include <string>
#include <string_view>
#include <vector>

#include "launcher/config/config.h"
#include "launcher/registry.h"

namespace plait {

// The layout of a job of `ranks` ranks. Refuses sizes that do not multiply to that, or that the
// model's heads or experts are too few for.
Layout resolve_layout(const ParallelConfig& parallel, int ranks, const ModelConfig& model,
                      const KeyPlaces& keys);

// Also refuses a batch that the data size and the micro-batch do not divide.
Layout resolve_layout(const ParallelConfig& parallel, const TrainConfig& train, int ranks,
                      const ModelConfig& model, const KeyPlaces& keys);

// `choice` is the key `schedule`: a list, a schedule's name, or null for the one named like the
// model's type. If there is none, the model stays whole. The patterns `frozen` are added to it.
ScheduleFunction resolve_schedule(const Yaml& choice, const std::vector<std::string>& frozen,
                                  const Registry& registry, std::string_view model_type,
                                  const KeyPlaces& keys);

ScheduleOptions schedule_options(const ParallelConfig& parallel, const AttentionOptions& attention);

}  // namespace plait
