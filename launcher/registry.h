#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "models/model_types.h"
#include "plait/main.h"

namespace plait {

// The models, schedules and objectives that a config can name.
struct Registry {
  std::vector<ModelType> families;
  std::map<std::string, ScheduleFunction> schedules;
  std::vector<Objective> objectives;

  // Refuses a name that none has, in a message that calls it `subject`.
  const Objective& objective(const std::string& name, std::string_view subject) const;
};

// The built-in ones and a user's. A user's schedule may take a built-in one's place.
Registry make_registry(const Additions& additions = {});

}  // namespace plait
