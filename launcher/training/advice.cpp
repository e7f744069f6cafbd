#include "launcher/training/advice.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/units.h"
#include "launcher/training/rate_change.h"

namespace plait {

namespace fs = std::filesystem;

std::string start_warnings(const Config& config, const Model& model, const TrainingData& data) {
  std::string text = cooldown_warning(config.optimizer);
  if (config.train.eval_every > 0 && !data.validation) {
    text += "Warning: train.eval_every does nothing without data.validation.\n";
  }
  if (config.train.balance_loss > 0 &&
      std::ranges::none_of(model.parameters, &Parameter::experts)) {
    text += "Warning: train.balance_loss does nothing, since the model has no experts.\n";
  }
  if (constexpr Index few_steps = 10; config.train.epochs && config.train.steps < few_steps) {
    text += fmt::format(
        "Warning: train.epochs makes only {}, since the data has {}. To learn more, lower "
        "train.global_batch or data.seq_len.\n",
        counted(config.train.steps, "step"), counted(data.train.count(), "sample"));
  }
  return text;
}

std::string range_warnings(const StepMetrics& metrics) {
  constexpr std::string_view cause =
      "a value was not finite, or beyond the range of train.exact (see docs/exact.md)";
  std::string text;
  if (metrics.skipped && !metrics.empty) {
    text += fmt::format("Warning: step {} is skipped, since {}.\n", metrics.step, cause);
  }
  if (metrics.val_loss && std::isnan(*metrics.val_loss)) {
    text +=
        fmt::format("Warning: step {} has no validation loss, since {}.\n", metrics.step, cause);
  }
  return text;
}

std::string recovery_advice(const CheckpointStore& store, const Health& health) {
  const std::optional<fs::path> good = store.newest_before(health.last_healthy_step());
  const std::vector<fs::path> aside = store.set_diverged_aside(health.last_healthy_step());
  std::string text = good ? fmt::format("{} was still good.", good->string())
                          : "No checkpoint is known to be good.";
  if (!aside.empty()) {
    text += fmt::format(" Those in doubt are kept as {}{}.", aside.front().filename().string(),
                        aside.size() > 1 ? " and the like" : "");
  }
  return fmt::format(
      "{} To {}, run again with the same output, and a lower optimizer.lr or more "
      "optimizer.warmup_steps.",
      text, good ? "go back to the good one" : "start again at step 1");
}

Prompting prompting_of(const Config& config, const Model& model, const TrainingData& data) {
  // Token files that come without their tokenizer leave no way to turn a prompt into ids.
  const bool lacks_tokenizer = model.tokenizer->traits().is_bytes &&
                               std::ranges::count(files_named(paths_of(config.data.sources.train)),
                                                  DataFormat::tokens, data_format) > 0;
  if (model.objective != Objective::causal || lacks_tokenizer) return Prompting::none;
  return data.end_of_turn ? Prompting::chat : Prompting::text;
}

}  // namespace plait
