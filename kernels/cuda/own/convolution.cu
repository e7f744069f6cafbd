// The causal convolution. A thread takes eight channels of a token, or of a chunk of tokens.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// sums += x * the weights of a lag, for the channels from `channel`.
template <class T>
PLAIT_DEVICE void add_tap(float (&sums)[vec_size], const Vec8<T>& x, const Matrix<float>& weight,
                          Index channel, Index lag) {
  for_vec([&](int i) {
    if (channel + i >= weight.rows) return;
    sums[i] = fmaf(x[i], weight.at(channel + i, weight.columns - 1 - lag), sums[i]);
  });
}

template <class T>
void convolve(Queue& queue, const kernel::Convolve& k) {
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out), history = Matrix<T>::of(k.history);
  const auto weight = Matrix<float>::of(k.weight);
  for_each_vec(queue, k.x, [=] PLAIT_LAMBDA(Index row, Index c) {
    float sums[vec_size] = {};
    for (Index lag = 0; lag < k.lags_of(row); ++lag) {
      const bool is_here = lag <= row % k.sequences.length;
      add_tap(sums, is_here ? x.load(row - lag, c) : history.load(k.history_row(row, lag), c),
              weight, c, lag);
    }
    out.fill(row, c, [&](int i) { return sums[i]; });
  });
  if (!k.history) return;
  for_each_vec(queue, k.x, [=] PLAIT_LAMBDA(Index row, Index c) {
    if (k.is_remembered(row)) history.store(k.history_row(row), c, x.load(row, c));
  });
}

template <class T>
void convolve_backward(Queue& queue, const kernel::ConvolveBackward& k) {
  const auto x = Matrix<T>::of(k.x), dy = Matrix<T>::of(k.out_gradient);
  const auto dx = Matrix<T>::of(k.x_gradient);
  const auto weight = Matrix<float>::of(k.weight), terms = Matrix<float>::of(k.weight_terms);
  const Index width = k.weight.columns;
  for_each_vec(queue, k.x, [=] PLAIT_LAMBDA(Index row, Index c) {
    float sums[vec_size] = {};
    for (Index lag = 0; lag < width && k.reaches(row, lag); ++lag) {
      add_tap(sums, dy.load(row + lag, c), weight, c, lag);
    }
    dx.fill(row, c, [&](int i) { return sums[i]; });
  });
  if (!k.weight_terms) return;
  const Tensor chunks_and_lags = {.rows = terms.rows * width, .columns = x.columns};
  for_each_vec(queue, chunks_and_lags, [=] PLAIT_LAMBDA(Index index, Index c) {
    const Index chunk = index / width, lag = index % width;
    const Range rows = k.sequences.rows_of(chunk);
    float sums[vec_size] = {};
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (!k.reaches(row, lag)) continue;
      const Vec8<T> input = x.load(row, c), gradient = dy.load(row + lag, c);
      for_vec([&](int i) { sums[i] = fmaf(input[i], gradient[i], sums[i]); });
    }
    for_vec([&](int i) {
      if (c + i < x.columns) terms.at(chunk, (c + i + 1) * width - 1 - lag) = sums[i];
    });
  });
}

}  // namespace

void run(Queue& queue, const kernel::Convolve& k) {
  with_element(k.x.type, [&]<class T>(T) { convolve<T>(queue, k); });
}

void run(Queue& queue, const kernel::ConvolveBackward& k) {
  with_element(k.x.type, [&]<class T>(T) { convolve_backward<T>(queue, k); });
}

}  // namespace plait::cuda::own
