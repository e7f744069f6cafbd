#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "launcher/report/series.h"
#include "launcher/run/metrics.h"

namespace plait {

using Field = std::function<double(const StepMetrics&)>;
using NamedSeries = std::map<std::string, Series>;

struct RecordedRun {
  std::string path;                // As the user gave it.
  std::string name;                // Short, and unlike those of the runs that were read with it.
  std::vector<StepMetrics> steps;  // By step. What was not recorded is NaN.
  Series validation;               // Other trainers validate at steps that they do not log.
  NamedSeries sources;             // Each source's validation loss, by its path.
  NamedSeries terms;               // Named metrics and task accuracies, by chart title.
  Series tokens;                  // How many the steps so far have taken. Empty if that is unknown.
  std::vector<Setting> settings;  // With what `auto` became. None for a bare log.

  Index last_step() const { return steps.empty() ? 0 : steps.back().step; }
  // Of the last step in which any token counted. It may be NaN.
  std::optional<double> last_loss() const;
  // Whether that loss is not finite, or over twice the first.
  bool has_blown_up() const;

  Series series(const Field& field) const;
  Series memory_bytes() const;
  // At the steps that both runs have.
  Series loss_minus(const RecordedRun& baseline) const;
};

using Runs = std::vector<RecordedRun>;

// Reads a run folder, or any log that `read_loss_log` takes.
RecordedRun read_recorded_run(const std::filesystem::path& path);

// Reads each, and names them.
Runs read_recorded_runs(const std::vector<std::filesystem::path>& paths);

}  // namespace plait
