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

}  // namespace plait
