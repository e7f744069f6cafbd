#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "launcher/run/console.h"
#include "launcher/run/metrics.h"
#include "launcher/run/progress_lines.h"
#include "launcher/run/samples_file.h"
#include "launcher/run/tensorboard.h"

namespace plait {

// Sends each step to metrics.jsonl, samples.jsonl, TensorBoard, standard output and any `follower`.
// One rank has it.
class RunLog {
 public:
  // What the folder holds of steps beyond `completed_steps` is dropped.
  RunLog(const RunSetup& setup, const std::filesystem::path& folder, Index completed_steps,
         bool writes_samples, AppendFile* follower)
      : metrics_(folder / metrics_file_name, completed_steps),
        events_(folder, completed_steps),
        follower_(follower),
        progress_(setup),
        files_have_epochs_(setup.is_counted_in_epochs) {
    const std::filesystem::path samples = folder / samples_file_name;
    if (is_samples_file(samples)) drop_later_steps(samples, completed_steps);
    if (writes_samples) samples_.emplace(samples);
  }

  void record(StepMetrics metrics, const std::vector<SampleAnswer>& answers) {
    const std::string lines = progress_.lines_for(metrics);
    if (!files_have_epochs_) metrics.epoch.reset();
    const std::string json = metrics_.append(metrics);
    if (follower_ != nullptr) follower_->append(json);
    events_.append(metrics);
    if (samples_) samples_->append(json_lines_of(metrics.step, answers));
    print_to_console(lines + console_lines_of(answers));
  }

  // Call between a step's `record` and its checkpoint, so that no checkpoint outlives its metrics.
  // Another thread may call it while steps are recorded.
  void sync() {
    metrics_.sync();
    if (samples_) samples_->sync();
  }

 private:
  MetricsFile metrics_;
  std::optional<AppendFile> samples_;
  EventFile events_;
  AppendFile* follower_;
  ProgressLines progress_;
  bool files_have_epochs_;
};

}  // namespace plait
