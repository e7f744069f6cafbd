#pragma once

#include <algorithm>
#include <cmath>

#include "core/dtype.h"

namespace plait {

// How far two runs may be apart through rounding alone. docs/parity.md explains the numbers.
class Tolerance {
 public:
  Tolerance(DType precision, bool fast_softmax)
      : loss_(precision == DType::bf16 ? 1e-2 : 2e-5),
        gradient_(precision == DType::bf16 ? 1e-1 : 1e-4),
        power_(precision == DType::bf16 ? 0.5 : 1.5) {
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
