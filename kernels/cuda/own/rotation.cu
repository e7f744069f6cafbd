// RoPE on its own, where it is not fused with QK-norm.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/rotation.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// A thread has eight pairs. It reads both of their vectors before it writes, so x may be `out`.
template <class T>
void rotate(Queue& queue, const kernel::Rotate& k) {
  const auto rotation = Rotation::of(k);
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  const bool interleaved = k.interleaved;
  const int size = k.head_size, pairs = rotation.pairs;
  for_each_vec_of_heads(
      queue, x.rows, x.columns / size, pairs, [=] PLAIT_LAMBDA(Index row, int head, int pair) {
        const int low_column = interleaved ? 2 * pair : pair;
        const int high_column = low_column + (interleaved ? vec_size : pairs);
        const int low_end = interleaved ? 2 * pairs : pairs;
        const Vec8<T> low = x.slice_columns(head * size, low_end).load(row, low_column);
        const Vec8<T> high = x.slice_columns(head * size, 2 * pairs).load(row, high_column);
        const Angles by = rotation.angles(row, pair);
        out.slice_columns(head * size, low_end).fill(row, low_column, [&](int i) {
          return interleaved ? by.turn(i / 2, i % 2 == 1, low[i], low[i ^ 1])
                             : by.turn(i, false, low[i], high[i]);
        });
        out.slice_columns(head * size, 2 * pairs).fill(row, high_column, [&](int i) {
          return interleaved ? by.turn(4 + i / 2, i % 2 == 1, high[i], high[i ^ 1])
                             : by.turn(i, true, high[i], low[i]);
        });
      });
}

}  // namespace

void run(Queue& queue, const kernel::TabulateAngles& k) {
  const auto* positions = k.positions.data<const std::int32_t>();
  const auto* frequencies = k.frequencies.data<const float>();
  const Index pairs = k.frequencies.columns;
  const float amplitude = k.amplitude;
  const auto out = Matrix<float>::of(k.out);
  for_each_element(queue, out.rows, pairs, [=] PLAIT_LAMBDA(Index row, Index pair) {
    const float angle = static_cast<float>(positions[row]) * frequencies[pair];
    out.at(row, pair) = amplitude * cosf(angle);
    out.at(row, pairs + pair) = amplitude * sinf(angle);
  });
}

void run(Queue& queue, const kernel::Rotate& k) {
  if (2 * k.pairs() < k.head_size && k.out != k.x) run(queue, kernel::Copy{k.x, k.out});
  with_element(k.x.type, [&]<class T>(T) { rotate<T>(queue, k); });
}

}  // namespace plait::cuda::own
