#pragma once

#include <string>
#include <string_view>

#include "data/logs/loss_log.h"

namespace plait {

// Reads JSON Lines, a list of records, Transformers' trainer_state.json, or the golden values of
// Megatron-LM's tests.
LossLog read_loss_json(std::string_view text, const std::string& file);

}  // namespace plait
