#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/model_types.h"
#include "plait/main.h"

namespace plait {

// The models and schedules that a config can name.
struct Registry {
  std::vector<ModelType> families;
  std::map<std::string, ScheduleFunction> schedules;
};

// The built-in ones and a user's. A user's schedule may take a built-in one's place.
Registry make_registry(const Additions& additions = {});

}  // namespace plait
