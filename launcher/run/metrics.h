#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/range.h"
#include "launcher/run/append_file.h"

namespace plait {

constexpr const char* metrics_file_name = "metrics.jsonl";

// How a model does on a file of multiple-choice questions.
struct TaskResult {
  std::string name;
  double accuracy = 0;
  double accuracy_by_length = 0;
  Index questions = 0;
};

// The value of `tasks`, in metrics.jsonl and in what `eval` prints.
std::string tasks_json(const std::vector<TaskResult>& tasks);
// "accuracy 0.412 (0.450 by length) on 80 questions of a.jsonl".
std::string describe(const TaskResult& task);

// One line of metrics.jsonl. docs/runs.md defines the fields.
struct StepMetrics {
  Index step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  double tokens_per_s = 0;
  double tflops = 0;
  Index peak_memory_bytes = 0;
  std::optional<double> val_loss;
  bool skipped = false;
  bool empty = false;      // It was skipped because no token counted.
  Index batch_tokens = 0;  // 0 in the logs of older versions.
  // What the model and the objective name, and after a validation "val_" before each report.
  std::vector<std::pair<std::string, double>> named;
  std::optional<double> epoch = {};
  std::optional<std::uint64_t> state_hash = {};
  std::vector<std::pair<std::string, double>> val_losses = {};  // By the source's path.
  std::vector<TaskResult> tasks = {};
};

// A run folder's metrics.jsonl, or that file. A null or missing number becomes NaN.
std::vector<StepMetrics> read_metrics(const std::filesystem::path& path);

// Shows `visit` the step, losses, rate and skip of each of the first `completed_steps` steps that
// the file has, if it exists. It passes over damaged lines, which must not keep a run from
// resuming.
void replay_metrics(const std::filesystem::path& path, Index completed_steps,
                    const std::function<void(const StepMetrics&)>& visit);

// For a file of JSON lines that start with their step. Keeps the lines of the first
// `completed_steps` steps as they are, and drops what follows.
void drop_later_steps(const std::filesystem::path& path, Index completed_steps);

class MetricsFile {
 public:
  // Drops the later steps that the file has.
  MetricsFile(const std::filesystem::path& path, Index completed_steps);

  // Returns the line.
  std::string append(const StepMetrics& metrics);
  void sync() { file_.sync(); }

 private:
  AppendFile file_;
};

}  // namespace plait
