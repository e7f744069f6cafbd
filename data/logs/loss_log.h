#pragma once

// Reading logs back: our own, and those of other trainers. docs/runs.md lists the formats.

#include <filesystem>
#include <optional>
#include <vector>

#include "core/range.h"

namespace plait {

constexpr Index max_log_bytes = Index{512} << 20;
constexpr Index max_log_steps = 5'000'000;

struct LoggedLoss {
  Index step = 0;
  double loss = 0;  // NaN if the log has no finite number there.
  std::optional<double> grad_norm;
  // Transformers logs the mean loss since its last entry: of this many steps, up to `step`.
  Index steps_averaged = 1;
};

struct LossLog {
  std::vector<LoggedLoss> losses;  // At least one. Each step comes once, in order.
  // How far writing may have moved a loss: half a unit of the last decimal that any has, but at
  // most 0.0005. It is 0 for a log with more than seven decimals.
  double rounding = 0;
};

// Reads a run folder, JSON Lines, a CSV or Transformers' trainer_state.json, told apart by content.
// Refuses what is ambiguous, such as two loss columns or two losses for one step.
LossLog read_loss_log(const std::filesystem::path& path);

}  // namespace plait
