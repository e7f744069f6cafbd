#include "launcher/run/summary.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/config/yaml.h"
#include "launcher/run/console.h"

namespace plait {
namespace {

constexpr std::size_t averaged_steps = 10;

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=./:,@").find(letter) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

// Otherwise a first '-' would make it a flag, and a first '~' the home folder.
std::filesystem::path as_argument(const std::filesystem::path& path) {
  return path.string().find_first_of("-~") == 0 ? "." / path : path;
}

std::string override_of(std::string_view key, const std::filesystem::path& path) {
  return fmt::format("{}={}", key, yaml_string(as_argument(path).string()));
}

std::string command_lines(const std::vector<std::string>& words) {
  constexpr std::string_view continuation = " \\";
  std::string lines;
  std::string line = "  " + shell_word(words.front());
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string word = " " + shell_word(words[i]);
    if (line.size() + word.size() + continuation.size() > console_width) {
      lines.append(std::exchange(line, "   ")).append(continuation).append("\n");
    }
    line += word;
  }
  return lines + line + '\n';
}

}  // namespace

void RunSummary::note(const StepMetrics& metrics) {
  last_step_ = metrics.step;
  epoch_ = metrics.epoch;
  if (!metrics.skipped && metrics.lr > 0) last_update_ = metrics.step;
  if (std::isfinite(metrics.loss)) last_losses_.push_back(metrics.loss);
  if (last_losses_.size() > averaged_steps) last_losses_.pop_front();
  if (!metrics.val_loss || !std::isfinite(*metrics.val_loss)) return;
  latest_ = {metrics.step, *metrics.val_loss};
  if (!lowest_ || latest_->loss < lowest_->loss) lowest_ = latest_;
}

std::string RunSummary::text(Index first_step, Index tokens_per_step, double seconds) const {
  const Index steps = std::max<Index>(0, last_step_ - first_step + 1);
  const bool has_learned = last_update_ >= first_step;
  std::string text =
      labelled(has_learned ? "done" : "ended",
               fmt::format("{}{} and {} in {}{}", counted(steps, "step"),
                           first_step > 1 ? fmt::format(" from step {} on", first_step) : "",
                           counted(steps * tokens_per_step, "token"), format_duration(seconds),
                           epoch_ ? fmt::format(", up to epoch {:.2f}", *epoch_) : ""));
  if (!has_learned) {
    text += labelled(
        "", "No weight has changed, since each step had a learning rate of 0, or was skipped.");
  }
  if (!last_losses_.empty()) {
    const Index count = std::ssize(last_losses_);
    const double mean = std::accumulate(last_losses_.begin(), last_losses_.end(), 0.0) / count;
    text += labelled("loss", fmt::format("{} in training, over the last {}", format_loss(mean),
                                         counted(count, "step")));
  }
  if (latest_ && latest_->step == last_step_) {
    text += labelled("", fmt::format("{} in validation, {}", format_loss(latest_->loss),
                                     lowest_->step == last_step_
                                         ? "its lowest"
                                         : fmt::format("whose lowest was {} at step {}",
                                                       format_loss(lowest_->loss), lowest_->step)));
  }
  return text;
}

std::string override_for_shell(std::string_view key, const std::filesystem::path& path) {
  return shell_word(override_of(key, path));
}

std::string next_commands(const std::string& program, const std::filesystem::path& folder,
                          Prompting prompting) {
  std::string text = "Try next:\n";
  const std::string model = override_of("model.pretrained", folder);
  if (prompting == Prompting::chat) text += command_lines({program, "generate", model, "--chat"});
  if (prompting == Prompting::text)
    text += command_lines({program, "generate", model, "--prompt", "The"});
  const std::filesystem::path run = as_argument(folder);
  return text + command_lines({program, "report", run, "--out", run / "report.html"});
}

}  // namespace plait
