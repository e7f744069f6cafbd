#pragma once

// From a config to what the compiler takes.

#include <string_view>

#include "launcher/config/config.h"
#include "launcher/registry.h"

namespace plait {

// The layout of a job of `ranks` ranks. Refuses sizes that do not multiply to that, or that the
// model's heads or experts are too few for.
Layout resolve_layout_for_any_batch(const Config& config, int ranks, const ModelConfig& model);

// Also refuses a batch that the data size and micro-batch do not divide.
Layout resolve_layout(const Config& config, int ranks, const ModelConfig& model);

// The config's list, the schedule that it names, or else the one named like the model's type.
// If there is none, the model stays whole. `model.freeze` is added to it.
ScheduleFunction resolve_schedule(const Config& config, const Registry& registry,
                                  std::string_view model_type);

ScheduleOptions schedule_options(const Config& config);

}  // namespace plait
