#pragma once

#include "kernels/cuda/simt/matrix.h"
#include "plait/model.h"

namespace plait::cuda::own {

// A function at one point.
struct Point {
  float value;
  float derivative;
};

// The sigmoid of u, and its derivative given u's.
PLAIT_DEVICE Point sigmoid(float u, float u_derivative) {
  const float value = fast_reciprocal(1 + fast_exp(-u));
  return {value, value * (1 - value) * u_derivative};
}

// In terms of exp(-|x|), so that neither tail loses its digits.
PLAIT_DEVICE Point precise_sigmoid(float x) {
  const float decay = fast_exp(-fabsf(x));
  const float upper = fast_reciprocal(1 + decay);
  return {x > 0 ? upper : decay * upper, decay * upper * upper};
}

struct Activated {
  float value[vec_size];
  float derivative[vec_size];
};

template <class T>
PLAIT_DEVICE Activated evaluate(Activation function, const Vec8<T>& input) {
  Activated result;
  const auto apply = [&](auto point_of) {
    for_vec([&](int i) {
      const Point point = point_of(input[i]);
      result.value[i] = point.value;
      result.derivative[i] = point.derivative;
    });
  };
  // For the functions that are x times a gate between 0 and 1.
  const auto gate_by = [&](auto gate_of) {
    apply([&](float x) {
      const Point gate = gate_of(x);
      return Point{x * gate.value, gate.value + x * gate.derivative};
    });
  };
  switch (function) {
    case Activation::gelu_tanh:
      // (1 + tanh u) / 2 is the sigmoid of 2u.
      gate_by([](float x) {
        constexpr float linear = 1.5957691216F;  // 2 sqrt(2 / pi)
        constexpr float cubic = linear * 0.044715F;
        return sigmoid(x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
      });
      break;
    case Activation::gelu:
      gate_by([](float x) {
        return Point{0.5F + 0.5F * erff(x * 0.7071067812F),
                     0.3989422804F * fast_exp(-0.5F * x * x)};
      });
      break;
    case Activation::relu: gate_by([](float x) { return Point{x > 0 ? 1.0F : 0.0F, 0}; }); break;
    case Activation::silu: gate_by([](float x) { return sigmoid(x, 1); }); break;
    case Activation::sigmoid: apply([](float x) { return precise_sigmoid(x); }); break;
    case Activation::tanh:
      apply([](float x) { return Point{tanhf(x), 4 * precise_sigmoid(2 * x).derivative}; });
      break;
    case Activation::squared_relu:
      apply([](float x) { return x < 0 ? Point{0, 0} : Point{x * x, 2 * x}; });
      break;
    case Activation::log: apply([](float x) { return Point{logf(x), 1 / x}; }); break;
    case Activation::log_sigmoid:
      apply([](float x) {
        return Point{fminf(x, 0) - log1pf(fast_exp(-fabsf(x))), precise_sigmoid(-x).value};
      });
      break;
    case Activation::exp: apply([](float x) { return Point{expf(x), expf(x)}; }); break;
    case Activation::reciprocal: apply([](float x) { return Point{1 / x, -1 / (x * x)}; }); break;
    case Activation::step: apply([](float x) { return Point{x > 0 ? 1.0F : 0.0F, 0}; }); break;
  }
  return result;
}

// What the function is applied to, and what then multiplies it, which is null unless gated.
template <class T>
struct Halves {
  Matrix<T> gate, value;

  static Halves of(const Tensor& x, bool gated) {
    const Index width = gated ? x.columns / 2 : x.columns;
    return {Matrix<T>::of(x.slice_columns({0, width})),
            Matrix<T>::of(x.slice_columns({width, x.columns}))};
  }
};

// A kernel::Activate, one vector at a time.
template <class T>

struct ActivationOf {
  Activation function;
  Halves<T> x;

  PLAIT_DEVICE Vec8<T> operator()(Index row, Index column) const {
    const Vec8<T> input = x.gate.load(row, column), value = x.value.load(row, column);
    const Activated gate = evaluate(function, input);
    return Vec8<T>::of([&](int i) { return gate.value[i] * (x.value ? value[i] : 1); });
  }
};
}  // namespace plait::cuda::own
