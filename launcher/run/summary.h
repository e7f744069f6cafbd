#pragma once

// The lines that close a run.

#include <deque>
#include <filesystem>
#include <optional>
#include <string>

#include "launcher/run/metrics.h"

namespace plait {

class RunSummary {
 public:
  // Takes every step, those of earlier jobs too.
  void note(const StepMetrics& metrics);

  // For a job that took the steps from `first_step` on.
  std::string text(Index first_step, Index tokens_per_step, double seconds) const;

 private:
  struct Validation {
    Index step = 0;
    double loss = 0;
  };

  Index last_step_ = 0;
  Index last_update_ = 0;  // The last step that could change the weights.
  std::optional<double> epoch_;
  std::deque<double> last_losses_;
  std::optional<Validation> latest_;
  std::optional<Validation> lowest_;
};

// How a trained model can be prompted.
enum class Prompting { none, text, chat };

// `key=path` as a shell must be given it, so that the key gets that very path.
std::string override_for_shell(std::string_view key, const std::filesystem::path& path);

// Commands to try on the finished run in `folder`, ready to paste into a shell.
std::string next_commands(const std::string& program, const std::filesystem::path& folder,
                          Prompting prompting);

}  // namespace plait
