#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/logs/loss_log.h"

namespace plait {

// Reads what Megatron-LM, torchtitan, nanoGPT or llm.c printed, among any other lines and after any
// launcher's prefix. Empty if no line has a training loss in one of their forms.
std::optional<LossLog> read_loss_console(std::string_view text, const std::string& file);

}  // namespace plait
