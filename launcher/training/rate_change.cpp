#include "launcher/training/rate_change.h"

#include <cmath>

#include <fmt/core.h>

#include "core/units.h"

namespace plait {
namespace {

// A schedule that has only gone on by a step, however steeply, has not jumped.
std::string jump_warning(const OptimizerSettings& settings, Index step, double last_rate) {
  const auto is_far = [&](double rate) {
    return std::abs(rate - last_rate) >
           std::max(0.2 * std::max(rate, last_rate), 0.01 * settings.lr);
  };
  const double rate = learning_rate(settings, step);
  if (!is_far(learning_rate(settings, step - 1)) || !is_far(rate)) return "";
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
  return fmt::format(
      "Warning: the learning rate jumps from {:.3g} at step {} to {:.3g} at step {}. {}\n",
      last_rate, step - 1, rate, step, advice);
}

// A decay that ends with the run reaches 0 in its last step by design.
std::string zero_warning(const OptimizerSettings& settings, Range steps) {
  if (settings.lr == 0) {
    return "Warning: optimizer.lr is 0, so the run learns nothing. Raise the learning rate.\n";
  }
  const Index last = steps.end - 1;
  if (learning_rate(settings, last) > 0 || last <= settings.decay_steps) return "";
  return fmt::format(
      "Warning: the learning rate is 0 from step {} on, so those steps learn nothing. Raise "
      "optimizer.decay_steps from {} to {}, or set optimizer.min_lr.\n",
      std::max({steps.begin, settings.decay_steps, settings.warmup_steps + 1}),
      settings.decay_steps, last);
}

}  // namespace

std::string learning_rate_warnings(const OptimizerSettings& settings, Range steps,
                                   std::optional<double> last_rate) {
  return (last_rate ? jump_warning(settings, steps.begin, *last_rate) : "") +
         zero_warning(settings, steps);
}

std::string cooldown_warning(const OptimizerSettings& settings) {
  const Index wanted = settings.cooldown_steps.value_or(0);
  if (wanted > 0 && settings.decay == Decay::constant) {
    return "Warning: optimizer.cooldown_steps does nothing while optimizer.decay is constant. Use "
           "linear or cosine.\n";
  }
  const Index room = std::max<Index>(0, settings.decay_steps - settings.warmup_steps);
  if (wanted <= room) return "";
  return fmt::format(
      "Warning: optimizer.cooldown_steps is {}, but the cooldown takes only the {} between the "
      "warm-up and optimizer.decay_steps.\n",
      wanted, counted(room, "step"));
}

}  // namespace plait
