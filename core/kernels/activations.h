#pragma once

#include "core/kernels/group.h"
#include "core/kernels/matmul.h"
#include "plait/model.h"

namespace plait::kernel {

// out = f(x). If gated, x's columns are [gate | value] and out = f(gate) * value.
struct Activate {
  Activation function = Activation::gelu_tanh;
  bool gated = false;
  Tensor x;
  Tensor out;

  static constexpr std::string_view name = "activate";
  constexpr void list_operands(auto& list) { list.reads(x).writes(out); }
  void keep_tokens(Index count) { keep_rows(count, x, out); }
};

// `activate.x` is `matmul.out`. The activation is never gated.
struct MatmulActivate {
  Matmul matmul;
  Activate activate;

  static constexpr std::string_view name = "matmul_activate";
  static constexpr std::tuple parts = {&MatmulActivate::matmul, &MatmulActivate::activate};
};

struct ActivateBackward {
  Activation function = Activation::gelu_tanh;
  bool gated = false;
  Tensor out_gradient;  // May be the first columns of `x_gradient`.
  Tensor x;
  Tensor x_gradient;

  static constexpr std::string_view name = "activate_backward";
  constexpr void list_operands(auto& list) { list.reads(out_gradient, x).writes(x_gradient); }
  void keep_tokens(Index count) { keep_rows(count, out_gradient, x, x_gradient); }
};

// `matmul.out` is `activate.out_gradient`, and the first columns of `activate.x_gradient`.
struct MatmulActivateBackward {
  Matmul matmul;  // It has no bias, and does not accumulate.
  ActivateBackward activate;

  static constexpr std::string_view name = "matmul_activate_backward";
  static constexpr std::tuple parts = {&MatmulActivateBackward::matmul,
                                       &MatmulActivateBackward::activate};
};

// The softmax over each row's features.
struct RowSoftmax {
  Tensor x;
  Tensor out;

  static constexpr std::string_view name = "row_softmax";
  constexpr void list_operands(auto& list) { list.reads(x).writes(out); }
};

struct RowSoftmaxBackward {
  Tensor out_gradient;
  Tensor probabilities;  // RowSoftmax's `out`.
  Tensor x_gradient;

  static constexpr std::string_view name = "row_softmax_backward";
  constexpr void list_operands(auto& list) {
    list.reads(out_gradient, probabilities).writes(x_gradient);
  }
};

using ActivationKernels = Group<Activate, MatmulActivate, ActivateBackward, MatmulActivateBackward,
                                RowSoftmax, RowSoftmaxBackward>;

}  // namespace plait::kernel
