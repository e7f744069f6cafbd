#pragma once

#include "kernels/cpu/simd/functions.h"

namespace plait::cpu {
namespace {

// Calls job.operator()<function>(), so that the job is compiled for each function.
template <class Job>
inline void with_activation(Activation function, Job job) {
  switch (function) {
    case Activation::gelu_tanh: return job.template operator()<Activation::gelu_tanh>();
    case Activation::gelu: return job.template operator()<Activation::gelu>();
    case Activation::relu: return job.template operator()<Activation::relu>();
    case Activation::silu: return job.template operator()<Activation::silu>();
    case Activation::sigmoid: return job.template operator()<Activation::sigmoid>();
    case Activation::tanh: return job.template operator()<Activation::tanh>();
    case Activation::squared_relu: return job.template operator()<Activation::squared_relu>();
    case Activation::log: return job.template operator()<Activation::log>();
    case Activation::log_sigmoid: return job.template operator()<Activation::log_sigmoid>();
    case Activation::step: return job.template operator()<Activation::step>();
  }
}

[[gnu::noinline]] void activate_row(const kernel::Activate& k, Index r, Range columns) {
  const float* x = k.x.row<float>(r) + columns.begin;
  const float* gated = k.gated ? x + k.out.columns : nullptr;
  float* out = k.out.row<float>(r) + columns.begin;
  with_activation(k.function, [=]<Activation Function>() {
    for_vectors(columns.size(), [=](auto part) {
      const Floats value = evaluate<Function>(part.read(x)).value;
      part.write(out, gated == nullptr ? value : value * part.read(gated));
    });
  });
}

void run(const kernel::Activate& k, const Context& context) {
  for_rows(context.team, k.out.rows, 2 * k.out.columns,
           [&](Index r, const Worker&) { activate_row(k, r, {0, k.out.columns}); });
}

[[gnu::noinline]] void activate_row_backward(const kernel::ActivateBackward& k, Index r,
                                             Range columns) {
  const Index width = k.out_gradient.columns;
  const float* x = k.x.row<float>(r) + columns.begin;
  const float* out_gradient = k.out_gradient.row<float>(r) + columns.begin;
  float* x_gradient = k.x_gradient.row<float>(r) + columns.begin;
  with_activation(k.function, [=, gated = k.gated]<Activation Function>() {
    for_vectors(columns.size(), [=](auto part) {
      const Activated gate = evaluate<Function>(part.read(x));
      Floats gradient = part.read(out_gradient);
      if (gated) {
        part.write(x_gradient + width, gradient * gate.value);
        gradient *= part.read(x + width);
      }
      part.write(x_gradient, gradient * gate.derivative);
    });
  });
}

void run(const kernel::ActivateBackward& k, const Context& context) {
  const Index width = k.out_gradient.columns;
  for_rows(context.team, k.x.rows, 2 * width,
           [&](Index r, const Worker&) { activate_row_backward(k, r, {0, width}); });
}

void run(const kernel::RowSoftmax& k, const Context& context) {
  for_rows(context.team, k.x.rows, 2 * k.x.columns, [&](Index r, const Worker&) {
    softmax(k.x.row<float>(r), k.out.row<float>(r), k.x.columns, /*fast=*/false);
  });
}

void run(const kernel::RowSoftmaxBackward& k, const Context& context) {
  const Index width = k.probabilities.columns;
  for_rows(context.team, k.probabilities.rows, width, [&](Index r, const Worker&) {
    const float* gradient = k.out_gradient.row<float>(r);
    const float* probabilities = k.probabilities.row<float>(r);
    float* out = k.x_gradient.row<float>(r);
    const float mean_gradient =
        sum_of(width, [=](auto part) { return part.read(gradient) * part.read(probabilities); });
    for_vectors(width, [=](auto part) {
      part.write(out, (part.read(gradient) - mean_gradient) * part.read(probabilities));
    });
  });
}

}  // namespace
}  // namespace plait::cpu
