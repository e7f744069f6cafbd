#pragma once

#include <algorithm>
#include <cmath>

#include "core/dtype.h"

namespace plait {

// How far two runs may be apart through rounding alone. docs/parity.md explains the numbers.
class Tolerance {
 public:
  Tolerance(DType precision, bool fast_softmax)
      : loss_(precision == DType::f32 ? 2e-5 : 1e-2),
        gradient_(precision == DType::f32 ? 1e-4 : 1e-1),
        power_(precision == DType::f32 ? 1.5 : 0.5) {
    // A rounding of bf16 that falls the other way can move an fp8 by a whole step of its own.
    if (precision == DType::fp8) gradient_ = 3e-1;
    if (fast_softmax) {
      loss_ = std::max(loss_, 2e-4);
      gradient_ = std::max(gradient_, 2e-3);
    }
  }

  // The exact mode's.
  static Tolerance none() { return {}; }

  double loss(Index step) const { return loss_ * growth(step); }
  // Relative to a gradient's largest entry, or to the norm.
  double gradient(Index step) const { return gradient_ * growth(step); }
  // The ratio below which two experts' probabilities are a near tie.
  double tie(Index step) const { return 1 + std::min(10 * gradient(step), 0.25); }

 private:
  Tolerance() = default;

  // Each step feeds the last one's rounding back in.
  double growth(Index step) const { return std::pow(std::max(1.0, step / 15.0), power_); }

  double loss_ = 0;
  double gradient_ = 0;
  double power_ = 0;
};

}  // namespace plait
