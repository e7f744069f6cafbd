#pragma once

#include <optional>
#include <string>

#include "launcher/run/metrics.h"
#include "launcher/run/run_setup.h"

namespace plait {

// What the console shows of each step. Those that get a line are the round ones, at most 300 a run;
// the first and the last; those that evaluate or are skipped; and any other after five seconds of
// silence. Speed changes little, and so has a rarer line of its own.
class ProgressLines {
 public:
  explicit ProgressLines(const RunSetup& setup);

  // Takes every step. The result is empty, or whole lines.
  std::string lines_for(const StepMetrics& metrics);

 private:
  std::string step_line(const StepMetrics& metrics) const;
  std::string speed_line(const StepMetrics& metrics) const;

  Index steps_;
  double tokens_per_step_;
  std::optional<double> peak_tflops_;
  Index stride_ = 1;
  Index steps_seen_ = 0;
  Index steps_timed_ = 0;
  double step_seconds_ = 0;  // A moving mean.
  double silent_seconds_ = 0;
  Index lines_since_speed_ = 0;
  double seconds_since_speed_ = 0;
};

}  // namespace plait
