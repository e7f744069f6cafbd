// All the experts' products in one launch, with Ampere's instructions. It has blocks for the worst
// routing, and each finds out on the GPU which tile is its own, if any. So the host never waits to
// learn the experts' sizes.

#include "kernels/cuda/own/gemm_block.h"
#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda::own {
namespace {

template <class T>
PLAIT_DEVICE Matrix<T> rows_in(const Matrix<T>& x, Index first, Index count) {
  return {x.data + first * x.stride, count, x.columns, x.stride};
}

// Routed rows times their experts' weights.
template <class Block>
struct RoutedProduct {
  Matrix<typename Block::Element> a, weights;
  ProductOutput to;
  ExpertRows routed;
  DepthCursor start;
  int column_blocks;

  PLAIT_DEVICE void operator()() const {
    const auto block = static_cast<unsigned>(block_index());
    int row_block = block / column_blocks;
    for (int expert = 0; expert < routed.experts; ++expert) {
      const int first = routed.start_of(expert), rows = routed.start_of(expert + 1) - first;
      const int row_blocks = (rows + Block::rows - 1) / Block::rows;
      if (row_block < row_blocks) {
        const Index height = weights.rows / routed.experts;
        return Block::multiply(rows_in(a, first, rows), rows_in(weights, expert * height, height),
                               start, to, first * to.out.stride, rows, row_block * Block::rows,
                               block % column_blocks * Block::columns);
      }
      row_block -= row_blocks;
    }
  }
};

template <class Block>
struct WeightGradients {
  Matrix<typename Block::Element> a, b;
  ProductOutput to;
  ExpertRows routed;
  int row_blocks, column_blocks;

  PLAIT_DEVICE void operator()() const {
    const auto block = static_cast<unsigned>(block_index());
    const int expert = block / row_blocks / column_blocks;
    const RoutedCursor start = routed.cursor(expert, Block::on_grid);
    if (start.begin == start.depth && to.accumulate) return;
    Block::multiply(a, b, start, to, expert * a.columns * to.out.stride, a.columns,
                    block % row_blocks * Block::rows,
                    block / row_blocks % column_blocks * Block::columns);
  }
};

template <class Block>
void launch_grouped(Queue& queue, const kernel::GroupedMatmul& k) {
  using Operand = Matrix<typename Block::Element>;
  const auto to = ProductOutput::of(k);
  const auto column_blocks = static_cast<int>(divide_up(k.out.columns, Block::columns));
  if constexpr (Block::sums_rows) {
    const auto row_blocks = static_cast<int>(divide_up(k.a.columns, Block::rows));
    launch<product_threads, 1>(
        queue, Block::grid_of(Index{k.routing.experts} * row_blocks * column_blocks),
        WeightGradients<Block>{Operand::of(k.a), Operand::of(k.b), to, ExpertRows::of(k),
                               row_blocks, column_blocks});
  } else {
    // Each expert's last tile may be short.
    const Index row_blocks = std::min(k.a.rows, k.a.rows / Block::rows + k.routing.experts);
    launch<product_threads, 1>(
        queue, Block::grid_of(row_blocks * column_blocks),
        RoutedProduct<Block>{Operand::of(k.a), Operand::of(k.b), to, ExpertRows::of(k),
                             DepthCursor::of(k), column_blocks});
  }
}

}  // namespace

void ampere::run(Queue& queue, const kernel::GroupedMatmul& k) {
  with_product_block(k, [&]<class Block>(Block) { launch_grouped<Block>(queue, k); });
}

}  // namespace plait::cuda::own
