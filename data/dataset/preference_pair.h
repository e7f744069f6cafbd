#pragma once

#include "data/json.h"

namespace plait {

// Leaves in `chosen` and `rejected` only the two answers. Where `prompt` is null, or both repeat
// it, it becomes their common start. All are strings or lists of messages. Refuses answers that
// are the same or empty, without the record's place.
void separate_prompt(nlohmann::ordered_json& prompt, nlohmann::ordered_json& chosen,
                     nlohmann::ordered_json& rejected);

}  // namespace plait
