#include "parallel/optimizer/settings.h"

#include <cmath>
#include <numbers>

namespace plait {

double learning_rate(const OptimizerSettings& settings, std::int64_t step) {
  if (step <= settings.warmup_steps) return settings.lr * step / settings.warmup_steps;
  if (settings.decay == Decay::constant) return settings.lr;
  if (step >= settings.decay_steps) return settings.min_lr;
  const double elapsed = static_cast<double>(step - settings.warmup_steps) /
                         (settings.decay_steps - settings.warmup_steps);
  const double left = settings.decay == Decay::linear
                          ? 1 - elapsed
                          : (1 + std::cos(std::numbers::pi * elapsed)) / 2;
  return settings.min_lr + (settings.lr - settings.min_lr) * left;
}

}  // namespace plait
