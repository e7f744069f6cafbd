#include "parallel/optimizer/settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace plait {

double learning_rate(const OptimizerSettings& settings, std::int64_t step) {
  if (step <= settings.warmup_steps) return settings.lr * step / settings.warmup_steps;
  // A decay has its end in its last step, which must not be a run's only one.
  if (settings.decay == Decay::constant || (step == 1 && settings.decay_steps == 1)) {
    return settings.lr;
  }
  if (step >= settings.decay_steps) return settings.min_lr;
  const std::int64_t last_at_peak =
      std::max(settings.warmup_steps,
               settings.decay_steps - settings.cooldown_steps.value_or(settings.decay_steps));
  if (step <= last_at_peak) return settings.lr;
  const double elapsed =
      static_cast<double>(step - last_at_peak) / (settings.decay_steps - last_at_peak);
  const double left = settings.decay == Decay::linear
                          ? 1 - elapsed
                          : (1 + std::cos(std::numbers::pi * elapsed)) / 2;
  return settings.min_lr + (settings.lr - settings.min_lr) * left;
}

}  // namespace plait
