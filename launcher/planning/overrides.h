#pragma once

// Between a config's keys and a search's choices.

#include <optional>
#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "schedules/planning/candidates.h"

namespace plait {

// What a plan needs of a config, beside its workload.
struct PlanSpec {
  ParallelConfig parallel;
  std::optional<int> micro_batch;
  bool offload = false;
  std::optional<Index> steps;        // None for epochs, which become steps only once data is read.
  bool saves_in_background = false;  // The run may save before its end, and train meanwhile.
  KeyPlaces keys;
};

PlanSpec plan_spec(const Config& config);

// A key that the command line gives keeps its value. `workload` is the config's, on any layout.
SearchSpace search_space(const PlanSpec& spec, const ModelConfig& model, Workload workload,
                         int ranks);

// The keys that must change for the config to ask for the candidate, with their new values.
std::vector<Setting> changes_for(const PlanSpec& spec, const Candidate& candidate);
// The same as arguments: "section.key=value".
std::vector<std::string> overrides_for(const PlanSpec& spec, const Candidate& candidate);

}  // namespace plait
