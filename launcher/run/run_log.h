#pragma once

#include <filesystem>

#include "launcher/run/console.h"
#include "launcher/run/metrics.h"
#include "launcher/run/progress_lines.h"
#include "launcher/run/tensorboard.h"

namespace plait {

// Sends each step to metrics.jsonl, to TensorBoard and to standard output. One rank has it.
class RunLog {
 public:
  // What the folder holds of steps beyond `completed_steps` is dropped.
  RunLog(const RunSetup& setup, const std::filesystem::path& folder, Index completed_steps)
      : metrics_(folder / metrics_file_name, completed_steps),
        events_(folder, completed_steps),
        progress_(setup),
        files_have_epochs_(setup.is_counted_in_epochs) {}

  void record(StepMetrics metrics) {
    const std::string lines = progress_.lines_for(metrics);
    if (!files_have_epochs_) metrics.epoch.reset();
    metrics_.append(metrics);
    events_.append(metrics);
    print_to_console(lines);
  }

  // Call between a step's `record` and its checkpoint, so that no checkpoint outlives its metrics.
  // Another thread may call it while steps are recorded.
  void sync() { metrics_.sync(); }

 private:
  MetricsFile metrics_;
  EventFile events_;
  ProgressLines progress_;
  bool files_have_epochs_;
};

}  // namespace plait
