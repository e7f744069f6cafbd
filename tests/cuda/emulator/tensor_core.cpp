// The loops over a column's rows are written so that the compiler makes vectors of them.

#include "tests/cuda/emulator/tensor_core.h"

#include <algorithm>
#include <bit>
#include <cmath>

#ifdef __x86_64__
#define PLAIT_FOR_EACH_CHIP [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define PLAIT_FOR_EACH_CHIP
#endif

namespace plait::cuda::emulator {
namespace {

constexpr int kept_bits = 25;
constexpr int least_top = -133;
constexpr int exponent_of_zero = -1000;

// mantissa * 2^exponent. A subnormal number's mantissa is below 1.
struct Split {
  float mantissa;
  int exponent;
};

[[gnu::always_inline]] inline Split split(float x) {
  const auto bits = std::bit_cast<std::int32_t>(x);
  const int field = bits >> 23 & 0xff;
  const int whole = (bits & 0x7fffff) | (field > 0 ? 0x800000 : 0);
  return {static_cast<float>(bits < 0 ? -whole : whole) * 0x1p-23F,
          whole == 0 ? exponent_of_zero : std::max(field, 1) - 127};
}

// The term as a whole number of units of 2^(top - kept_bits).
[[gnu::always_inline]] inline int aligned(float mantissa, int exponent, int top) {
  const int shift = std::max(exponent - top + kept_bits, -64);
  return static_cast<int>(mantissa * std::bit_cast<float>((shift + 127) << 23));
}

[[gnu::always_inline]] inline float toward_zero(double exact) {
  const auto nearest = static_cast<float>(exact);
  const bool grew = std::abs(nearest) > std::abs(exact) && std::abs(exact) < 0x1p128;
  return std::bit_cast<float>(std::bit_cast<std::int32_t>(nearest) - (grew ? 1 : 0));
}

float widen(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// By depth, and then by row.
struct LeftOperand {
  float values[step_depth][step_rows];
  float mantissas[step_depth][step_rows];
  int exponents[step_depth][step_rows];
};

PLAIT_FOR_EACH_CHIP void add_column(const LeftOperand& a, const Bf16Line& b, SumColumn& sums) {
  float mantissas[step_depth];
  int exponents[step_depth];
  for (int k = 0; k < step_depth; ++k) {
    const Split factor = split(widen(b[k]));
    mantissas[k] = factor.mantissa;
    exponents[k] = factor.exponent;
  }
  int top[step_rows], products[step_rows] = {};
  float plain[step_rows];  // For infinities and NaN.
  for (int r = 0; r < step_rows; ++r) {
    top[r] = std::max(split(sums[r]).exponent, least_top);
    plain[r] = sums[r];
  }
  for (int k = 0; k < step_depth; ++k) {
#pragma GCC unroll 0
    for (int r = 0; r < step_rows; ++r) {
      top[r] = std::max(top[r], a.exponents[k][r] + exponents[k]);
      plain[r] += a.values[k][r] * widen(b[k]);
    }
  }
  for (int k = 0; k < step_depth; ++k) {
#pragma GCC unroll 0
    for (int r = 0; r < step_rows; ++r) {
      products[r] +=
          aligned(a.mantissas[k][r] * mantissas[k], a.exponents[k][r] + exponents[k], top[r]);
    }
  }
#pragma GCC unroll 0
  for (int r = 0; r < step_rows; ++r) {
    const Split old = split(sums[r]);
    const double total =
        static_cast<double>(products[r]) + aligned(old.mantissa, old.exponent, top[r]);
    const auto unit = std::bit_cast<double>(std::int64_t{top[r] - kept_bits + 1023} << 52);
    const float modelled = toward_zero(total * unit);
    sums[r] = std::abs(plain[r]) < INFINITY ? modelled : plain[r];
  }
}

}  // namespace

void multiply_step(const std::array<Bf16Line, step_rows>& a, std::span<const Bf16Line> b,
                   std::span<SumColumn> sums) {
  LeftOperand left;
  bool is_finite = true;
  for (int k = 0; k < step_depth; ++k) {
    for (int r = 0; r < step_rows; ++r) {
      const Split factor = split(left.values[k][r] = widen(a[r][k]));
      left.mantissas[k][r] = factor.mantissa;
      left.exponents[k][r] = factor.exponent;
      is_finite &= std::isfinite(left.values[k][r]);
    }
  }
  for (std::size_t c = 0; c < b.size(); ++c) {
    // Most of a small product's tile is padding, which leaves the sums as they are.
    if (!is_finite || b[c] != Bf16Line{}) add_column(left, b[c], sums[c]);
  }
}

}  // namespace plait::cuda::emulator
