#pragma once

// Reading logs back: our own, and those of other trainers.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/range.h"

namespace plait {

constexpr Index max_log_bytes = Index{512} << 20;
constexpr Index max_log_steps = 5'000'000;

struct LoggedLoss {
  Index step = 0;   // From 1, for every trainer whose way of counting is known.
  double loss = 0;  // NaN if the log has no finite number there.
  std::optional<double> grad_norm;
  // Some trainers log the mean loss since their last entry: of this many steps, up to `step`.
  Index steps_averaged = 1;
  // Whether the mean may also take in the step before those, by the trainer's version.
  bool may_average_one_more = false;
};

struct ValidationLoss {
  Index step = 0;  // How many updates came before it.
  double loss = 0;
};

struct LossLog {
  std::vector<LoggedLoss> losses;          // At least one. Each step comes once, in order.
  std::vector<ValidationLoss> validation;  // Each step comes once, in order.
  // How far writing may have moved a loss: half a unit of the last decimal that any has, but at
  // most 0.0005. It is 0 for a log with more than seven decimals.
  double rounding = 0;
  bool is_exact = false;  // It is Plait's, of a run in the exact mode.
  std::string caveat;  // Why this trainer's losses may differ from those of the same run in Plait.
};

// Reads a trainer's output folder, JSON, a CSV or console output, told apart by content.
// Refuses what is ambiguous, such as two loss columns or two losses for one step.
LossLog read_loss_log(const std::filesystem::path& path);

}  // namespace plait
