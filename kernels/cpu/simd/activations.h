#pragma once

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/staging.h"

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
    case Activation::exp: return job.template operator()<Activation::exp>();
    case Activation::reciprocal: return job.template operator()<Activation::reciprocal>();
  }
}

// An activation's input in fp32, or its gradient: some of a row's gates, and their values if it is
// gated.
template <class Float>
struct Halves {
  Float* gate;
  Float* value;
};

inline Halves<const float> read_halves(Staging& rows, const Tensor& x, bool gated, Index r,
                                       Range columns) {
  return {rows.read(x, r, columns),
          gated ? rows.read(x, r, columns.shifted(x.columns / 2)) : nullptr};
}

inline Halves<float> write_halves(Staging& rows, const Tensor& x, bool gated, Index r,
                                  Range columns) {
  return {rows.write(x, r, columns),
          gated ? rows.write(x, r, columns.shifted(x.columns / 2)) : nullptr};
}

[[gnu::noinline]] void activate(Activation function, Halves<const float> x, float* out,
                                Index count) {
  with_activation(function, [=]<Activation Function>() {
    for_vectors(count, [=](auto part) {
      const Floats value = evaluate<Function>(part.read(x.gate)).value;
      part.write(out, x.value == nullptr ? value : value * part.read(x.value));
    });
  });
}

[[gnu::noinline]] void activate_backward(Activation function, Halves<const float> x,
                                         const float* out_gradient, Halves<float> x_gradient,
                                         Index count) {
  with_activation(function, [=]<Activation Function>() {
    for_vectors(count, [=](auto part) {
      const Activated gate = evaluate<Function>(part.read(x.gate));
      Floats gradient = part.read(out_gradient);
      if (x.value != nullptr) {
        part.write(x_gradient.value, gradient * gate.value);
        gradient *= part.read(x.value);
      }
      part.write(x_gradient.gate, gradient * gate.derivative);
    });
  });
}

void activate_row(const kernel::Activate& k, Index r, Range columns, const Worker& worker) {
  Staging rows(worker);
  const Halves<const float> x = read_halves(rows, k.x, k.gated, r, columns);
  activate(k.function, x, rows.write(k.out, r, columns), columns.size());
}

void activate_row(const kernel::ActivateBackward& k, Index r, Range columns, const Worker& worker) {
  Staging rows(worker);
  const Halves<const float> x = read_halves(rows, k.x, k.gated, r, columns);
  const float* out_gradient = rows.read(k.out_gradient, r, columns);
  activate_backward(k.function, x, out_gradient,
                    write_halves(rows, k.x_gradient, k.gated, r, columns), columns.size());
}

void run(const kernel::Activate& k, const Context& context) {
  for_rows(context.team, k.out.rows, 2 * k.out.columns,
           [&](Index r, const Worker& worker) { activate_row(k, r, {0, k.out.columns}, worker); });
}

void run(const kernel::ActivateBackward& k, const Context& context) {
  const Index width = k.out_gradient.columns;
  for_rows(context.team, k.x.rows, 2 * width,
           [&](Index r, const Worker& worker) { activate_row(k, r, {0, width}, worker); });
}

void run(const kernel::RowSoftmax& k, const Context& context) {
  for_rows(context.team, k.x.rows, 2 * k.x.columns, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    softmax(rows.read(k.x, r), rows.write(k.out, r), k.x.columns, /*fast=*/false);
  });
}

void run(const kernel::RowSoftmaxBackward& k, const Context& context) {
  const Index width = k.probabilities.columns;
  for_rows(context.team, k.probabilities.rows, width, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    const float* gradient = rows.read(k.out_gradient, r);
    const float* probabilities = rows.read(k.probabilities, r);
    float* out = rows.write(k.x_gradient, r);
    const float mean_gradient = dot(gradient, probabilities, width);
    for_vectors(width, [=](auto part) {
      part.write(out, (part.read(gradient) - mean_gradient) * part.read(probabilities));
    });
  });
}

}  // namespace
}  // namespace plait::cpu
