// Activation functions, products of elements, and the softmax over features.

#include "kernels/cuda/own/activation_functions.h"
#include "kernels/cuda/own/held_row.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

template <class T>
void activate(Queue& queue, const kernel::Activate& k) {
  const ActivationOf<T> activation = {k.function, Halves<T>::of(k.x, k.gated)};
  const auto out = Matrix<T>::of(k.out);
  for_each_vec(queue, k.out, [=] PLAIT_LAMBDA(Index row, Index column) {
    out.store(row, column, activation(row, column));
  });
}

template <class T>
void activate_backward(Queue& queue, const kernel::ActivateBackward& k) {
  const Activation function = k.function;
  const auto gradient = Matrix<T>::of(k.out_gradient);
  const auto x = Halves<T>::of(k.x, k.gated);
  const auto out = Halves<T>::of(k.x_gradient, k.gated);
  for_each_vec(queue, k.out_gradient, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Vec8<T> input = x.gate.load(row, column), value = x.value.load(row, column);
    const Vec8<T> dy = gradient.load(row, column);
    const Activated gate = evaluate(function, input);
    out.gate.fill(row, column,
                  [&](int i) { return dy[i] * gate.derivative[i] * (x.value ? value[i] : 1); });
    out.value.fill(row, column, [&](int i) { return dy[i] * gate.value[i]; });
  });
}

template <class T>
void multiply_elements(Queue& queue, const kernel::Multiply& k) {
  const float factor = k.factor;
  const auto x = Matrix<T>::of(k.x), y = Matrix<T>::of(k.y), out = Matrix<T>::of(k.out);
  for_each_vec(queue, k.out, [=] PLAIT_LAMBDA(Index row, Index column) {
    const Vec8<T> first = x.load(row, column), second = y.load(row, column);
    out.fill(row, column, [&](int i) { return factor * first[i] * (y ? second[i] : 1); });
  });
}

template <class T>
void row_softmax(Queue& queue, const kernel::RowSoftmax& k) {
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  launch<most_row_threads>(queue, block_per_row(k.x), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ExponentialSum whole = exponential_sum(x, row);
    const float scale = 1 / whole.sum;
    for_own_vecs(x.columns, [&](Index c) {
      const Vec8<T> input = x.load(row, c);
      out.fill(row, c, [&](int i) { return scale * fast_exp(input[i] - whole.largest); });
    });
  });
}

template <class T>
void row_softmax_backward(Queue& queue, const kernel::RowSoftmaxBackward& k) {
  const auto gradient = Matrix<T>::of(k.out_gradient), out = Matrix<T>::of(k.x_gradient);
  const auto probabilities = Matrix<T>::of(k.probabilities);
  launch<most_row_threads>(queue, block_per_row(k.probabilities), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    float sum = 0;
    for_own_vecs(out.columns, [&](Index c) {
      const Vec8<T> p = probabilities.load(row, c), dy = gradient.load(row, c);
      for_vec([&](int i) { sum += p[i] * dy[i]; });
    });
    const float mean_gradient = reduce_block(sum, Add{});
    for_own_vecs(out.columns, [&](Index c) {
      const Vec8<T> p = probabilities.load(row, c), dy = gradient.load(row, c);
      out.fill(row, c, [&](int i) { return p[i] * (dy[i] - mean_gradient); });
    });
  });
}

}  // namespace

void run(Queue& queue, const kernel::Activate& k) {
  with_element(k.x.type, [&]<class T>(T) { activate<T>(queue, k); });
}

void run(Queue& queue, const kernel::ActivateBackward& k) {
  with_element(k.x.type, [&]<class T>(T) { activate_backward<T>(queue, k); });
}

void run(Queue& queue, const kernel::Multiply& k) {
  with_element(k.x.type, [&]<class T>(T) { multiply_elements<T>(queue, k); });
}

void run(Queue& queue, const kernel::RowSoftmax& k) {
  with_element(k.x.type, [&]<class T>(T) { row_softmax<T>(queue, k); });
}

void run(Queue& queue, const kernel::RowSoftmaxBackward& k) {
  with_element(k.probabilities.type, [&]<class T>(T) { row_softmax_backward<T>(queue, k); });
}

}  // namespace plait::cuda::own
