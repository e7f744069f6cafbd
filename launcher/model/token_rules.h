#pragma once

#include <optional>
#include <string>

#include "data/weights/checkpoint.h"
#include "launcher/config/config.h"

namespace plait {

// Of the run in `output`, if that has a checkpoint.
std::optional<CheckpointInfo> newest_checkpoint_info(const Config& config);

// The rules to read the config's data by. A run in `output` keeps those that it began with, unless
// it is allowed other data.
TokenRules token_rules(const Config& config);

// A line for the user if the run leaves its rules for the current ones, and else nothing.
std::string note_on_corrected_tokens(const Config& config);

}  // namespace plait
