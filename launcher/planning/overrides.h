#pragma once

// Between a config's keys and a search's choices.

#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "plait/model_type.h"
#include "schedules/planning/candidates.h"

namespace plait {

// A key that the command line gives keeps its value. `workload` is the config's, on any layout.
SearchSpace search_space(const Config& config, const ModelConfig& model, Workload workload,
                         int ranks);

// The config that asks for the candidate.
Config configured(Config config, const Candidate& candidate);

// The arguments, as "section.key=value", that turn `config` into that.
std::vector<std::string> overrides_for(const Config& config, const Candidate& candidate);

// Epochs become steps only once the data is read.
inline std::optional<Index> known_steps(const Config& config) {
  return config.train.epochs ? std::nullopt : std::optional(config.train.steps);
}

// Whether the run may save before its end, and go on training meanwhile.
inline bool saves_in_background(const Config& config) {
  const CheckpointConfig& saves = config.checkpoint;
  return saves.background && (saves.every > 0 || saves.every_minutes > 0);
}

}  // namespace plait
