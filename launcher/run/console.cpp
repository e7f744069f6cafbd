#include "launcher/run/console.h"

#include <cmath>
#include <cstdio>

#include <fmt/core.h>

#include "core/units.h"
#include "launcher/config/keys.h"

namespace plait {
namespace {

constexpr double longest_silence_s = 5;

std::string describe_data(const RunSetup& setup) {
  const auto& files = setup.train_files;
  std::string text = files.empty() ? "the built-in corpus" : files.front().string();
  if (files.size() > 1) text += fmt::format(" and {} more", files.size() - 1);
  if (!setup.source_table.empty()) text = counted(std::ssize(files), "source");
  text += ", " + counted(setup.train_tokens, "token");
  if (setup.validation_tokens == 0) return text;
  return fmt::format("{}, and {} for validation", text, format_count(setup.validation_tokens));
}

}  // namespace

bool print_to_console(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  return std::ferror(stdout) == 0;
}

std::string describe(const ModelConfig& model, Index parameters, Index trained) {
  return fmt::format(
      "{}, {}, hidden {}, {}, vocabulary {}: {}{}", model.type, counted(model.layers, "layer"),
      model.hidden, counted(model.heads, "head"), model.vocab, counted(parameters, "parameter"),
      trained == parameters ? "" : fmt::format(", {} trained", format_count(trained)));
}

std::string describe(const Layout& layout) {
  std::string text =
      fmt::format("{} data x {}{} pipeline x {} tensor on {}", layout.data,
                  layout.context > 1 ? fmt::format("{} context x ", layout.context) : "",
                  layout.pipeline, layout.tensor, counted(layout.ranks(), "rank"));
  if (layout.zero > 0) text += fmt::format(", ZeRO {}", layout.zero);
  if (layout.stages() > 1) text += fmt::format(", order {}", name_of(layout.order));
  if (layout.chunks > 1) text += fmt::format(" with {} chunks", layout.chunks);
  return text;
}

std::string describe_run(const RunSetup& setup, const std::filesystem::path& folder) {
  std::string text;
  text += fmt::format("model   {}\n",
                      describe(setup.model, setup.parameters, setup.trained_parameters));
  if (const LoraSettings& lora = setup.lora; lora.rank > 0) {
    text += fmt::format("lora    rank {}, alpha {}, dropout {}\n", lora.rank,
                        lora.alpha_or_default(), lora.dropout);
  }
  text += fmt::format("data    {}\n", describe_data(setup));
  text += setup.source_table;
  if (!setup.packing.empty()) text += fmt::format("packing {}\n", setup.packing);
  text += fmt::format("layout  {}\n", describe(setup.layout));
  text += fmt::format("batch   {} of {} a step, micro-batch {}\n",
                      counted(setup.global_batch, "sample"), counted(setup.sequence, "token"),
                      setup.micro_batch);
  text += fmt::format("device  {}, {}, {} a rank: {}\n", setup.device, name_of(setup.precision),
                      counted(setup.threads, "thread"), setup.device_description);
  if (!setup.exact_kind.empty()) {
    text += fmt::format("exact   the same bits on every layout, on devices of the kind \"{}\"\n",
                        setup.exact_kind);
  }
  return text + fmt::format("output  {}\n", folder.string());
}

ProgressLines::ProgressLines(Index steps, Index tokens_per_step)
    : steps_(steps), tokens_per_step_(tokens_per_step) {
  while (steps_ / stride_ > 300) stride_ *= 10;
}

std::string ProgressLines::line_for(const StepMetrics& metrics) {
  const double seconds = metrics.tokens_per_s > 0 ? tokens_per_step_ / metrics.tokens_per_s : 0;
  // The first step warms up, so the second replaces it in the mean.
  step_seconds_ += (seconds - step_seconds_) / std::clamp<Index>(steps_seen_++, 1, 100);
  silent_seconds_ += seconds;
  const bool is_due = steps_seen_ == 1 || metrics.step == steps_ || metrics.step % stride_ == 0 ||
                      metrics.val_loss || metrics.skipped || silent_seconds_ >= longest_silence_s;
  if (!is_due) return "";
  silent_seconds_ = 0;

  std::string line =
      fmt::format("step {:>{}}/{}", metrics.step, std::to_string(steps_).size(), steps_);
  if (metrics.epoch) line += fmt::format("  epoch {:.2f}", *metrics.epoch);
  if (!metrics.empty) {
    line += fmt::format("  loss {:7.4f}  {:>9} tokens/s  {:>8.3g} TFLOPS  {:>7}  {:>6} left",
                        metrics.loss, format_count(std::llround(metrics.tokens_per_s)),
                        metrics.tflops, format_bytes(metrics.peak_memory_bytes),
                        format_duration(step_seconds_ * (steps_ - metrics.step)));
  }
  if (metrics.val_loss) line += fmt::format("  validation loss {:.4f}", *metrics.val_loss);
  if (metrics.skipped) {
    line += metrics.empty ? "  skipped: no token of the batch counts in the loss"
                          : "  skipped: the gradient is not finite";
  }
  return line + '\n';
}

}  // namespace plait
