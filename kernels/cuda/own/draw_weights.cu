// Fresh weights. A thread makes one Philox call, which gives four adjacent columns.

#include "core/fresh_weights.h"
#include "kernels/cuda/own/draws.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

template <class T>
void draw_weights(Queue& queue, const kernel::DrawWeights& k) {
  constexpr int threads = 256;
  const kernel::WeightDistribution distribution = k.distribution;
  const Index first_row = k.first_row, first_column = k.first_column;
  const auto out = Matrix<T>::of(k.out);
  const Index quads = divide_up(first_column % 4 + out.columns, 4);
  launch<threads>(queue, {divide_up(out.rows * quads, threads), threads}, [=] PLAIT_LAMBDA() {
    const Index row = thread_in_grid() / quads;
    if (row >= out.rows) return;
    const Index quad = first_column / 4 + thread_in_grid() % quads;
    float weights[4];
    draw_quads<1>(distribution, first_row + row, quad, weights);
    PLAIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Index column = 4 * quad + i - first_column;
      if (column >= 0 && column < out.columns) out.at(row, column) = narrow<T>(weights[i]);
    }
  });
}

}  // namespace

void run(Queue& queue, const kernel::DrawWeights& k) {
  with_element(k.out.type, [&]<class T>(T) { draw_weights<T>(queue, k); });
}

}  // namespace plait::cuda::own
