#include "launcher/registry.h"

namespace plait {

Registry make_registry(const Additions& additions) {
  Registry registry = {.families = built_in_families(), .schedules = additions.schedules};
  std::map<std::string, ScheduleFunction>& schedules = registry.schedules;
  for (const ModelType& family : registry.families)
    schedules.emplace(family.name, schedule_decoder);
  for (const ModelType& added : additions.models) {
    add_family(registry.families, added);
    const ModelType& family = registry.families.back();
    if (family.schedule) schedules.emplace(family.name, family.schedule);
    if (schedules.contains(family.base)) schedules.emplace(family.name, schedules.at(family.base));
  }
  return registry;
}

}  // namespace plait
