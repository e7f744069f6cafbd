#include "launcher/training/advice.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/units.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// A schedule that has only gone on by a step, however steeply, has not jumped.
void warn_of_jump(const OptimizerSettings& settings, Index step, double last_rate,
                  const Reporter& reporter) {
  const auto is_far = [&](double rate) {
    return std::abs(rate - last_rate) >
           std::max(0.2 * std::max(rate, last_rate), 0.01 * settings.lr);
  };
  const double rate = learning_rate(settings, step);
  if (!is_far(learning_rate(settings, step - 1)) || !is_far(rate)) return;
  std::string advice =
      "Unless it is set, optimizer.decay_steps follows train.steps. To avoid the jump, give it and "
      "the other optimizer keys their earlier values; past that step, the rate is "
      "optimizer.min_lr.";
  if (settings.cooldown_steps && rate < last_rate && step <= settings.decay_steps &&
      step - 1 > settings.decay_steps - *settings.cooldown_steps) {
    advice = fmt::format(
        "The cooldown began before this checkpoint. To start it here, set optimizer.decay_steps "
        "and train.steps to {}.",
        step - 1 + *settings.cooldown_steps);
  }
  reporter.warn("the learning rate jumps from {:.3g} at step {} to {:.3g} at step {}. {}",
                last_rate, step - 1, rate, step, advice);
}

}  // namespace

void warn_of_learning_rate(const OptimizerSettings& settings, Range steps,
                           std::optional<double> last_rate, const Reporter& reporter) {
  if (last_rate) warn_of_jump(settings, steps.begin, *last_rate, reporter);
  if (settings.lr == 0) {
    return reporter.warn("optimizer.lr is 0, so the run learns nothing. Raise the learning rate.");
  }
  // A decay that ends with the run reaches 0 in its last step by design.
  const Index last = steps.end - 1;
  if (learning_rate(settings, last) > 0 || last <= settings.decay_steps) return;
  reporter.warn(
      "the learning rate is 0 from step {} on, so those steps learn nothing. Raise "
      "optimizer.decay_steps from {} to {}, or set optimizer.min_lr.",
      std::max({steps.begin, settings.decay_steps, settings.warmup_steps + 1}),
      settings.decay_steps, last);
}

void warn_of_cooldown(const OptimizerSettings& settings, const Reporter& reporter) {
  const Index wanted = settings.cooldown_steps.value_or(0);
  const Index room = std::max<Index>(0, settings.decay_steps - settings.warmup_steps);
  if (wanted > 0 && settings.decay == Decay::constant) {
    reporter.warn(
        "optimizer.cooldown_steps does nothing while optimizer.decay is constant. Use linear or "
        "cosine.");
  } else if (wanted > room) {
    reporter.warn(
        "optimizer.cooldown_steps is {}, but the cooldown takes only the {} between the warm-up "
        "and optimizer.decay_steps.",
        wanted, counted(room, "step"));
  }
}

void warn_of_idle_keys(const Config& config, const Network& network, const TrainingData& data,
                       const Reporter& reporter) {
  const TrainConfig& train = config.train;
  if (train.eval_every > 0 && !data.validation && config.data.tasks.empty() &&
      train.sample_prompts.empty()) {
    reporter.warn("train.eval_every does nothing without data.validation.");
  }
  const std::string& objective = network.objective.name;
  for (const auto& [key, is_idle] :
       {std::pair{"dpo.beta", config.dpo.beta != DpoConfig().beta && objective != "dpo"},
        {"dpo.reference", config.dpo.reference && network.references == 0},
        {"distill.teacher", config.distill.teacher && !network.needs_teacher},
        {"distill.temperature", config.distill.temperature != 1 && objective != "distill"},
        {"distill.share", config.distill.share != 1 && objective != "distill"}}) {
    if (is_idle) reporter.warn("{} does nothing, since the objective is {}.", key, objective);
  }
  if (train.balance_loss > 0 && std::ranges::none_of(network.parameters, &Parameter::experts)) {
    reporter.warn("train.balance_loss does nothing, since the model has no experts.");
  }
  if (constexpr Index few_steps = 10; train.epochs && train.steps < few_steps) {
    reporter.warn(
        "train.epochs makes only {}, since the data has {}. To learn more, lower "
        "train.global_batch or data.seq_len.",
        counted(train.steps, "step"), counted(data.train.count(), "sample"));
  }
}

void warn_of_shared_seeds(DropoutSeeds seeds, const Reporter& reporter) {
  if (seeds != DropoutSeeds::shared) return;
  reporter.warn(
      "with dropout_seeds: shared, every tensor rank drops the same attention weights, which "
      "changes the result. Use global.");
}

void warn_of_overflow(const StepMetrics& metrics, const Reporter& reporter) {
  constexpr std::string_view cause =
      "a value was not finite, or beyond the range of train.exact (see docs/exact.md)";
  if (metrics.skipped && !metrics.empty)
    reporter.warn("step {} is skipped, since {}.", metrics.step, cause);
  if (metrics.val_loss && std::isnan(*metrics.val_loss)) {
    reporter.warn("step {} has no validation loss, since {}.", metrics.step, cause);
  }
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

Prompting prompting_of(const Model& model, const TrainingData& data) {
  // Token files that come without their tokenizer leave no way to turn a prompt into ids.
  const bool lacks_tokenizer = model.vocabulary.tokenizer->traits().is_bytes &&
                               std::ranges::count(files_named(model.vocabulary.spec.texts.files),
                                                  DataFormat::tokens, data_format) > 0;
  const Network& network = model.network;
  const bool predicts =
      network.objective.data == Objective::Data::next_tokens || network.references > 0;
  if (!predicts || lacks_tokenizer) return Prompting::none;
  return data.end_of_turn ? Prompting::chat : Prompting::text;
}

}  // namespace plait
