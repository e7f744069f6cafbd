#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "data/logs/loss_log.h"

namespace plait {

// Takes a loss, and where it stands: "loss.csv:12".
using LossSink = std::function<void(const LoggedLoss& loss, const std::string& place)>;

// Reads a table as spreadsheets and experiment trackers save it: separated by commas, semicolons
// or tabs, with any lines above its header, and with decimal points or commas.
void read_loss_csv(std::string_view text, const std::string& file, const LossSink& sink);

}  // namespace plait
