#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "launcher/report/chart.h"
#include "launcher/run/metrics.h"

namespace plait {

struct RecordedRun {
  std::string name;
  std::vector<StepMetrics> steps;  // By step. What was not recorded is NaN.
  std::vector<Point> validation;  // By step. Other trainers validate at steps that they do not log.
  std::vector<Setting> settings;  // With what `auto` became. None for a bare log.
};

// Reads a run folder, or any log that `read_loss_log` takes.
RecordedRun read_recorded_run(const std::filesystem::path& path);

}  // namespace plait
