#pragma once

#include <string>
#include <string_view>

#include "data/logs/loss_log.h"

namespace plait {

// Reads a table as spreadsheets and experiment trackers save it: separated by commas, semicolons,
// tabs or vertical bars, with any lines above its header, and with decimal points or commas.
LossLog read_loss_csv(std::string_view text, const std::string& file);

}  // namespace plait
