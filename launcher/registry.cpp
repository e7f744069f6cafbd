#include "launcher/registry.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "core/error.h"

namespace plait {

const Objective& Registry::objective(const std::string& name, std::string_view subject) const {
  const auto found = std::ranges::find(objectives, name, &Objective::name);
  if (found != objectives.end()) return *found;
  std::set<std::string> names;
  for (const Objective& known : objectives) names.insert(known.name);
  refuse("{} is '{}', but must be one of {}.", subject, name, fmt::join(names, ", "));
}

Registry make_registry(const Additions& additions) {
  Registry registry = {.families = built_in_families(),
                       .schedules = additions.schedules,
                       .objectives = additions.objectives};
  std::map<std::string, ScheduleFunction>& schedules = registry.schedules;
  for (const ModelType& family : registry.families)
    schedules.emplace(family.name, schedule_decoder);
  for (const ModelType& added : additions.models) {
    add_family(registry.families, added);
    const ModelType& family = registry.families.back();
    if (family.schedule) schedules.emplace(family.name, family.schedule);
    if (schedules.contains(family.base)) schedules.emplace(family.name, schedules.at(family.base));
  }
  for (const ModelType& family : registry.families) registry.objectives.push_back(family.objective);
  registry.objectives.push_back(Objective::masked);
  return registry;
}

}  // namespace plait
