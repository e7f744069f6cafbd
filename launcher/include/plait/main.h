#pragma once

// The whole `plait` program as a function, so that a short `main` can add models, schedules and
// objectives.

#include <map>
#include <string>
#include <vector>

#include "plait/model_type.h"
#include "plait/schedule.h"

namespace plait {

struct Additions {
  // For `model.type`. Names are in lower case.
  std::vector<ModelType> models;
  // For `schedule`. One that has a model's name is that model's own.
  std::map<std::string, ScheduleFunction> schedules;
  // For `train.objective`. The models' own need not be listed.
  std::vector<Objective> objectives = {};
};

// Runs the command that the arguments name, and returns the exit status. Call it once.
int run_main(int argc, const char* const* argv, const Additions& additions = {});

}  // namespace plait
