#include "core/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/mapped.h"

namespace plait {
namespace {

constexpr double turn = 2 * std::numbers::pi;

// 0 up to `from`, 1 from `to` on, and linear between them.
double ramp(double x, double from, double to) {
  return std::fmin(1.0, std::fmax(0.0, (x - from) / (to - from)));
}

double llama3_unscaled_share(const Rotary& rotary, double frequency) {
  return ramp(rotary.original_positions * frequency / turn, rotary.low_frequency_factor,
              rotary.high_frequency_factor);
}

// Peng et al., 2023, with the bounds as Transformers sets them.
double yarn_unscaled_share(const Rotary& rotary, int pair) {
  const auto pair_that_makes = [&](double turns) {
    return rotary.features / 2.0 * std::log(rotary.original_positions / (turns * turn)) /
           std::log(rotary.theta);
  };
  const double fast = pair_that_makes(rotary.high_frequency_factor);
  const double slow = pair_that_makes(rotary.low_frequency_factor);
  const double first = std::max(0.0, rotary.rounds_blend ? std::floor(fast) : fast);
  const double last = std::min(rotary.features - 1.0, rotary.rounds_blend ? std::ceil(slow) : slow);
  return 1 - ramp(pair, first, first == last ? last + 1e-3 : last);
}

double frequency_of(const Rotary& rotary, int pair, Index length) {
  if (pair >= rotary.features / 2 - rotary.still_pairs) return 0;
  const double frequency = std::pow(rotary.theta, -2.0 * pair / rotary.features);
  if (rotary.scaling == RotaryScaling::longrope) {
    const bool is_long = length > rotary.original_positions;
    return frequency / (is_long ? rotary.long_factors : rotary.short_factors)[pair];
  }
  if (rotary.factor == 1) return frequency;
  double unscaled = 0;
  if (rotary.scaling == RotaryScaling::llama3) unscaled = llama3_unscaled_share(rotary, frequency);
  if (rotary.scaling == RotaryScaling::yarn) unscaled = yarn_unscaled_share(rotary, pair);
  return frequency * (unscaled + (1 - unscaled) / rotary.factor);
}

}  // namespace

std::vector<float> rotary_frequencies(const Rotary& rotary, Index length) {
  return tabulated(rotary.features / 2,
                   [&](int pair) -> float { return frequency_of(rotary, pair, length); });
}

}  // namespace plait
