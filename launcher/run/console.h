#pragma once

// The training log's text. It is plain lines, because a rank cannot tell a terminal from a file.

#include <filesystem>
#include <string>
#include <string_view>

#include "launcher/run/metrics.h"
#include "launcher/run/run_setup.h"

namespace plait {

// Returns whether standard output still works. It never throws: a run that has lost its console
// must still save.
bool print_to_console(std::string_view text);

// "gpt2, 4 layers, hidden 128, 4 heads, vocabulary 256: 842,496 parameters"
std::string describe(const ModelConfig& model, Index parameters, Index trained);

// "2 data x 2 pipeline x 2 tensor on 8 ranks, ZeRO 1, order 1f1b"
std::string describe(const Layout& layout);

// The lines that open a run: its model, data, layout, batch, device and folder.
std::string describe_run(const RunSetup& setup, const std::filesystem::path& folder);

// Chooses which steps get a line: round ones, at most 300 a run; the first and the last; those
// that evaluate or are skipped; and any other after five seconds of silence.
class ProgressLines {
 public:
  ProgressLines(Index steps, Index tokens_per_step);

  // Takes every step. The result is empty, or one line with its end.
  std::string line_for(const StepMetrics& metrics);

 private:
  Index steps_;
  double tokens_per_step_;
  Index stride_ = 1;
  Index steps_seen_ = 0;
  double step_seconds_ = 0;  // A moving mean.
  double silent_seconds_ = 0;
};

}  // namespace plait
