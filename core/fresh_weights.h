#pragma once

// Fresh weights: Philox, and the Box-Muller transform for normal ones. The logarithm, sine and
// cosine are spelled out in operations that IEEE 754 rounds in one way only, so every CPU and GPU
// gets the same bits. A file that calls `draw_quads` must be compiled without fused
// multiply-adds. Users' loss curves depend on every bit.

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/kernels/draws.h"
#include "core/parameter.h"
#include "core/random.h"

namespace plait {

// The logarithm of a uniform number in (0, 1].
PLAIT_PORTABLE float log_of_uniform(std::uint32_t random) {
  const float uniform = static_cast<float>(static_cast<int>(random >> 8) + 1) * 0x1p-24F;
  // uniform = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
  const int exponent = (std::bit_cast<int>(uniform) - 0x3f3504f3) >> 23;
  const auto mantissa = std::bit_cast<float>(std::bit_cast<int>(uniform) - exponent * (1 << 23));
  const float z = (mantissa - 1) / (mantissa + 1);
  const float z2 = z * z;
  const float atanh = z * (1 + z2 * (1.F / 3 + z2 * (1.F / 5 + z2 * (1.F / 7 + z2 / 9))));
  return 2 * atanh + static_cast<float>(exponent) * 0.69314718F;
}

PLAIT_PORTABLE void normal_pair(std::uint32_t for_radius, std::uint32_t for_angle, float* out) {
  const float radius = sqrtf(-2 * log_of_uniform(for_radius));
  // A quarter of the angle is small enough for short series; it is then doubled twice.
  const float x = static_cast<float>(static_cast<int>(for_angle)) * (0.78539816F * 0x1p-31F);
  const float x2 = x * x;
  const float sine = x * (1 + x2 * (-1.F / 6 + x2 * (1.F / 120 + x2 * (-1.F / 5040))));
  const float cosine = 1 + x2 * (-.5F + x2 * (1.F / 24 + x2 * (-1.F / 720 + x2 * (1.F / 40320))));
  const float half_sine = 2 * sine * cosine;
  const float half_cosine = 1 - 2 * sine * sine;
  out[0] = radius * (1 - 2 * half_sine * half_sine);
  out[1] = radius * (2 * half_sine * half_cosine);
}

// A row's columns from 4 * first_quad on, 4 * Quads of them. One Philox call gives four. A CPU's
// compiler vectorizes these loops, with a call in each lane.
template <std::size_t Quads>
PLAIT_PORTABLE void draw_quads(kernel::WeightDistribution distribution, std::uint32_t row,
                               std::uint32_t first_quad, float* out) {
  const auto bits_of = [&](std::size_t quad) {
    return philox(distribution.key, {{first_quad + static_cast<std::uint32_t>(quad), row, 0, 0}});
  };
  if (distribution.uniform) {
    for (std::size_t quad = 0; quad < Quads; ++quad) {
      const RandomBits bits = bits_of(quad);
      for (int i = 0; i < 4; ++i) {
        out[4 * quad + i] = static_cast<float>(static_cast<int>(bits.word[i])) * 0x1p-31F;
      }
    }
  } else {
    for (std::size_t quad = 0; quad < Quads; ++quad) {
      const RandomBits bits = bits_of(quad);
      normal_pair(bits.word[0], bits.word[1], out + 4 * quad);
      normal_pair(bits.word[2], bits.word[3], out + 4 * quad + 2);
    }
  }
  for (std::size_t i = 0; i < 4 * Quads; ++i) {
    out[i] = distribution.mean + distribution.deviation * out[i];
  }
}

// On the calling thread, into host memory of any floating-point type up to fp32.
void draw_on_host(const kernel::DrawWeights& k);

// The ParameterReader that `fresh_weights` returns. `load_state` knows it by its type, and has the
// device draw in its place.
struct FreshWeights {
  std::uint64_t seed = 0;

  bool operator==(const FreshWeights&) const = default;

  // The kernel that fills `out` with a region of a parameter.
  kernel::DrawWeights kernel_for(const Parameter& parameter, const Region& region,
                                 const Tensor& out) const;
  void operator()(const Parameter& parameter, const Region& region, std::span<float> out) const;
};

}  // namespace plait
