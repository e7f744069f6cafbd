#pragma once

// The arithmetic of kernel::Sample, which every device shares so that all draw the same ids. A file
// that uses `Weigher` must be compiled without fused multiply-adds.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/kernels/draws.h"

namespace plait::sampling_steps {

constexpr std::int32_t order_of_infinity = 0x7f800000;

// An integer that compares as the logit does. Both zeros are equal, and NaN is above +infinity.
PLAIT_PORTABLE std::int32_t order_of(float logit) {
  const auto bits = std::bit_cast<std::int32_t>(logit);
  const std::int32_t magnitude = bits & 0x7fffffff;
  return bits < 0 && magnitude <= order_of_infinity ? -magnitude : magnitude;
}

PLAIT_PORTABLE float logit_of(std::int32_t order) {
  return order < 0 ? -std::bit_cast<float>(-order) : std::bit_cast<float>(order);
}

// Of a row's largest logit: whether anything can be drawn.
PLAIT_PORTABLE bool is_finite(std::int32_t order) {
  return -order_of_infinity < order && order < order_of_infinity;
}

// A number of 32 + `id_bits` bits that grows with an id's rank: the likeliest has the least.
PLAIT_PORTABLE std::uint64_t rank_key(float logit, std::uint32_t id, int id_bits) {
  return std::uint64_t{0x7fffffffU - static_cast<std::uint32_t>(order_of(logit))} << id_bits | id;
}

PLAIT_PORTABLE std::int32_t id_in(std::uint64_t rank_key, int id_bits) {
  return static_cast<std::int32_t>(rank_key & ((std::uint64_t{1} << id_bits) - 1));
}

// The likeliest id weighs 2^36 steps, so 2^26 ids fit an int64, and one that has less than 2^-37 of
// its probability weighs nothing.
constexpr int weight_bits = 36;
constexpr float steps_per_weight = 0x1p36F;
constexpr float weightless_halvings = weight_bits + 2;

// For floats that are not negative. Compilers vectorize this, and not a comparison of floats.
PLAIT_PORTABLE float at_most(float x, float limit) {
  const auto bits = std::bit_cast<std::uint32_t>(x), most = std::bit_cast<std::uint32_t>(limit);
  return std::bit_cast<float>(bits < most ? bits : most);
}

// Turns a logit's distance below its row's largest into its weight.
struct Weigher {
  float halvings_per_unit;

  // Within these bounds no product is NaN, and subnormal distances count as none.
  static Weigher at(double temperature) {
    return {static_cast<float>(std::clamp(std::numbers::log2e / temperature, 0x1p-60, 0x1p60))};
  }

  // exp(-distance / temperature), which is exactly 1 at no distance.
  PLAIT_PORTABLE float weight(float distance) const {
    const float halvings = at_most(fabsf(distance) * halvings_per_unit, weightless_halvings);
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): either neighbour of a half will do.
    const auto whole = static_cast<std::int32_t>(halvings + 0.5F);
    // Taylor's series for the rest, where |x| < 0.35, is within 2e-7.
    const float x = (static_cast<float>(whole) - halvings) * std::numbers::ln2_v<float>;
    const float high_terms = 1.F / 24 + x * (1.F / 120 + x * (1.F / 720));
    const float rest = 1 + x * (1 + x * (.5F + x * (1.F / 6 + x * high_terms)));
    return rest * std::bit_cast<float>((127 - whole) << 23);
  }
};

PLAIT_PORTABLE std::int64_t weight_steps(float weight) {
  return llrintf(weight * steps_per_weight);
}

// The weight that top-p has to keep, of `total`.
PLAIT_PORTABLE std::int64_t top_p_goal(double top_p, std::int64_t total) {
  const auto goal = static_cast<std::int64_t>(ceil(top_p * static_cast<double>(total)));
  return goal < total ? goal : total;
}

// The weight that the ids up to the drawn one have to reach, of `total`.
PLAIT_PORTABLE std::int64_t draw_goal(double uniform, std::int64_t total) {
  const auto goal = static_cast<std::int64_t>(uniform * static_cast<double>(total)) + 1;
  return goal < total ? goal : total;
}

}  // namespace plait::sampling_steps
