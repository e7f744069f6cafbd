#include "launcher/run/progress_lines.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/run/console.h"

namespace plait {
namespace {

constexpr double longest_silence_s = 5;
constexpr Index lines_between_speeds = 10;
constexpr double longest_without_speed_s = 60;

std::string format_norm(double norm) {
  return norm >= 0.01 && norm < 100 ? fmt::format("{:.3f}", norm) : fmt::format("{:.1e}", norm);
}

std::string validation_lines(const StepMetrics& metrics) {
  constexpr Index max_sources = 10;
  std::string text = labelled("", fmt::format("validation loss {} at step {}",
                                              format_loss(*metrics.val_loss), metrics.step));
  for (const auto& [name, mean] : metrics.named) {
    if (name.starts_with("val_")) text += fmt::format("{:>30.4f} {}\n", mean, name.substr(4));
  }
  if (std::ssize(metrics.val_losses) > max_sources) return text;
  for (const auto& [name, loss] : metrics.val_losses) {
    text += fmt::format("{:>30} on {}\n", format_loss(loss), name);
  }
  return text;
}

}  // namespace

ProgressLines::ProgressLines(const RunSetup& setup)
    : steps_(setup.steps),
      tokens_per_step_(Index{setup.global_batch} * setup.sequence),
      peak_tflops_(setup.peak_tflops) {
  while (steps_ / stride_ > 300) stride_ *= 10;
}

std::string ProgressLines::lines_for(const StepMetrics& metrics) {
  if (metrics.tokens_per_s > 0) {
    const double seconds = tokens_per_step_ / metrics.tokens_per_s;
    // The first step warms up, so the second replaces it in the mean.
    step_seconds_ += (seconds - step_seconds_) / std::clamp<Index>(steps_timed_++, 1, 100);
    silent_seconds_ += seconds;
    seconds_since_speed_ += seconds;
  }
  const bool is_first_or_last = steps_seen_++ == 0 || metrics.step == steps_;
  const bool is_due = is_first_or_last || metrics.step % stride_ == 0 || metrics.val_loss ||
                      !metrics.tasks.empty() || metrics.skipped ||
                      silent_seconds_ >= longest_silence_s;
  if (!is_due) return "";
  silent_seconds_ = 0;

  std::string text = step_line(metrics);
  if (metrics.skipped && !metrics.empty)
    text += labelled("", "skipped: the gradient is not finite");
  if (metrics.val_loss) text += validation_lines(metrics);
  for (const TaskResult& task : metrics.tasks) text += labelled("", describe(task));
  const bool speed_is_due = ++lines_since_speed_ >= lines_between_speeds || is_first_or_last ||
                            seconds_since_speed_ >= longest_without_speed_s;
  if (!speed_is_due || metrics.empty) return text;
  lines_since_speed_ = 0;
  seconds_since_speed_ = 0;
  return text + speed_line(metrics);
}

std::string ProgressLines::step_line(const StepMetrics& metrics) const {
  std::string line =
      fmt::format("step {:>{}}/{}", metrics.step, std::to_string(steps_).size(), steps_);
  if (metrics.empty) return line + "  skipped: no token of the batch counts in the loss\n";
  if (metrics.epoch) {
    line += fmt::format("  epoch {:.{}f}", *metrics.epoch, *metrics.epoch < 100 ? 2 : 0);
  }
  return line + fmt::format("  loss {:>7}  lr {:.2e}  grad norm {}\n", format_loss(metrics.loss),
                            metrics.lr, format_norm(metrics.grad_norm));
}

std::string ProgressLines::speed_line(const StepMetrics& metrics) const {
  const double tokens_per_s = tokens_per_step_ / step_seconds_;
  const double tflops = metrics.tflops * tokens_per_s / metrics.tokens_per_s;
  return labelled(
      "",
      fmt::format("{} tokens/s, {:.{}g} TFLOPS, {}{}, {} left",
                  format_count(std::llround(tokens_per_s)), tflops, tflops < 999 ? 3 : 4,
                  peak_tflops_ ? fmt::format("{:.1f}% MFU, ", 100 * tflops / *peak_tflops_) : "",
                  format_bytes(metrics.peak_memory_bytes),
                  format_duration(step_seconds_ * (steps_ - metrics.step))));
}

}  // namespace plait
