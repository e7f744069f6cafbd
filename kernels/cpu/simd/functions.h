#pragma once

// The exponential and the activations. The coefficients are minimax fits.

#include "kernels/cpu/simd/vectors.h"

namespace plait::cpu {
namespace {

constexpr float log2_e = std::numbers::log2e_v<float>;

// c0 + c1 x + c2 x² + ...
template <class... Higher>
inline Floats polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return multiply_add(polynomial(x, higher...), x, splat(constant));
  }
}

// 2^x for x up to 127, within 3e-7 of itself, or within 1.1e-4 if `fast`. It is exactly 1 at 0, and
// exactly 0 from -127 down to -infinity.
inline Floats power_of_two(Floats x, bool fast = false) {
  // Adding this rounds to an integer, and leaves the result's exponent in the lowest bits.
  constexpr float rounder = 0x1.8p23F + 127;
  x = maximum(splat(-127), x);
  const Floats rounded = x + rounder;
  const Floats fraction = x - (rounded - rounder);
  const auto whole = Floats(Words(rounded) << 23);
  if (fast) return whole * polynomial(fraction, 1, 0.693282962F, 0.242211342F, 0.0550090782F);
  return whole * polynomial(fraction, 1, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151672F,
                            0.0013264739F);
}

inline float largest_of(const float* x, Index count) {
  Floats older = splat(-infinity);
  Floats newer = older;
  for_vectors(count, [&](auto part) {
    const Floats largest = maximum(older, part.padded(part.read(x), -infinity));
    older = newer;
    newer = largest;
  });
  return largest_lane(maximum(older, newer));
}

// Returns the log-sum-exp of x and of `sink`, one more logit that has no output. `out` may be x.
inline float softmax(const float* x, float* out, Index count, bool fast, float sink = -infinity) {
  const float largest = std::max(largest_of(x, count), sink);
  float sum = sum_of(count, [=](auto part) {
    const Floats weight = power_of_two((part.read(x) - largest) * log2_e, fast);
    part.write(out, weight);
    return weight;
  });
  if (sink != -infinity) sum += std::exp(sink - largest);
  scale_row(out, 1 / sum, out, count);
  return largest + std::log(sum);
}

// 1 / (1 + 2^x).
inline Floats inverse_of_one_plus_exp2(Floats x) {
  return 1 / (1 + power_of_two(minimum(splat(126), x)));
}

// For functions that are applied to only a few numbers for each token.
inline Floats by_lane(Floats x, float (*function)(float)) {
  for (int lane = 0; lane < lanes; ++lane) x[lane] = function(x[lane]);
  return x;
}

struct Activated {
  Floats value;
  Floats derivative;
};

template <Activation Function>
inline Activated evaluate(Floats x) {
  if constexpr (Function == Activation::relu) {
    return {maximum(Floats{}, x), x > 0 ? splat(1) : Floats{}};
  } else if constexpr (Function == Activation::squared_relu) {
    const Floats positive = maximum(Floats{}, x);
    return {positive * positive, 2 * positive};
  } else if constexpr (Function == Activation::step) {
    return {x > 0 ? splat(1) : Floats{}, Floats{}};
  } else if constexpr (Function == Activation::log) {
    return {by_lane(x, logf), 1 / x};
  } else if constexpr (Function == Activation::exp) {
    const Floats value = by_lane(x, expf);
    return {value, value};
  } else if constexpr (Function == Activation::reciprocal) {
    return {1 / x, -1 / (x * x)};
  } else if constexpr (Function == Activation::log_sigmoid) {
    const Floats decay = power_of_two(maximum(-x, x) * -log2_e);
    return {minimum(Floats{}, x) - by_lane(decay, log1pf), evaluate<Activation::sigmoid>(-x).value};
  } else if constexpr (Function == Activation::sigmoid) {
    // In terms of exp(-|x|), so that neither tail loses its digits.
    const Floats decay = power_of_two(maximum(-x, x) * -log2_e);
    const Floats upper = 1 / (1 + decay);
    return {x > 0 ? upper : decay * upper, decay * upper * upper};
  } else if constexpr (Function == Activation::tanh) {
    // tanh x = 2 sigmoid(2x) - 1, which cancels near zero. There the Taylor series is within 6e-8.
    const Activated sigmoid = evaluate<Activation::sigmoid>(2 * x);
    const Floats series =
        x * polynomial(x * x, 1, -1 / 3.0F, 2 / 15.0F, -17 / 315.0F, 62 / 2835.0F);
    return {x * x < 0.09F ? series : 2 * sigmoid.value - 1, 4 * sigmoid.derivative};
  } else if constexpr (Function == Activation::silu) {
    const Floats sigmoid = inverse_of_one_plus_exp2(x * -log2_e);
    const Floats value = x * sigmoid;
    return {value, multiply_add(value, 1 - sigmoid, sigmoid)};
  } else if constexpr (Function == Activation::gelu_tanh) {
    // (1 + tanh u) / 2 is the sigmoid of 2u.
    constexpr float linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    constexpr float cubic = linear * 0.044715F;
    const Floats sigmoid =
        inverse_of_one_plus_exp2(x * polynomial(x * x, -linear * log2_e, -cubic * log2_e));
    const Floats value = x * sigmoid;
    const Floats inner_derivative = polynomial(x * x, linear, 3 * cubic);
    return {value, multiply_add(value * (1 - sigmoid), inner_derivative, sigmoid)};
  } else {
    static_assert(Function == Activation::gelu);
    // The normal distribution's tail is exp(-x² / 2) times a polynomial in t, to within 2e-8.
    constexpr float peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    const Floats gaussian = power_of_two(x * x * (-log2_e / 2));
    const Floats t = 1 / polynomial(maximum(-x, x), 1, 0.28F);
    const Floats tail = gaussian * t *
                        polynomial(t, 0.116729058F, 0.0662299693F, 0.271971196F, -0.240668029F,
                                   0.392066151F, -0.106328346F);
    const Floats below = x > 0 ? 1 - tail : tail;
    return {x * below, multiply_add(x * peak, gaussian, below)};
  }
}

}  // namespace
}  // namespace plait::cpu
