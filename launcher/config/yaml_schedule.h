#pragma once

#include <vector>

#include "launcher/config/yaml.h"
#include "plait/schedule.h"

namespace plait {

// The schedule that a config's list describes. An item names a primitive and its pattern, then any
// arguments: {shard: blocks.*.mlp.up, split: output}. Those left out follow the config.
// A list item `own` applies the argument `own`, which is the model's own schedule.
// Refuses a malformed item at once. Patterns are matched when the schedule is applied.
ScheduleFunction schedule_from_list(const std::vector<Yaml>& items,
                                    const ScheduleFunction& own = {});

}  // namespace plait
