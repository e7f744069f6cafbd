// All the experts' products in one launch. It has blocks for the worst routing, and each finds out
// on the GPU which tile is its own, if any. So the host never waits to learn the experts' sizes.

#include "kernels/cuda/own/gemm_block.h"
#include "kernels/cuda/own/kernels.h"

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
  kernel::Routing routing;
  DepthCursor start;
  int column_blocks;

  PLAIT_DEVICE void operator()() const {
    const auto block = static_cast<unsigned>(block_index());
    Index row_block = block / column_blocks;
    for (int expert = 0; expert < routing.experts; ++expert) {
      const Range rows = routing.rows_of(expert, a.rows);
      const Index row_blocks = divide_up(rows.size(), Block::rows);
      if (row_block < row_blocks) {
        const Index height = weights.rows / routing.experts;
        return Block::multiply(rows_in(a, rows.begin, rows.size()),
                               rows_in(weights, expert * height, height), start, to,
                               rows.begin * to.out.stride, rows.size(), row_block * Block::rows,
                               Index{block % column_blocks} * Block::columns);
      }
      row_block -= row_blocks;
    }
  }
};

// A DepthCursor over one expert's rows, whose leaves have any sizes.
struct RoutedCursor {
  const std::int32_t* next_start;  // Of a leaf, in Routing::offsets.
  int first;                       // As in the Routing.
  int begin;
  int depth;
  int leaf_end;

  PLAIT_DEVICE int end(int step) const { return begin + smaller(step, leaf_end - begin); }
  PLAIT_DEVICE void advance(int step) {
    begin = end(step);
    while (leaf_end <= begin && begin < depth) leaf_end = smaller(*next_start++ - first, depth);
  }
};

template <class Block>
struct WeightGradients {
  Matrix<typename Block::Element> a, b;
  ProductOutput to;
  kernel::Routing routing;
  int row_blocks, column_blocks;

  PLAIT_DEVICE void operator()() const {
    const auto block = static_cast<unsigned>(block_index());
    const Index expert = block / row_blocks / column_blocks;
    const Range rows = routing.rows_of(expert, a.rows);
    if (rows.empty() && to.accumulate) return;
    const auto begin = static_cast<int>(rows.begin), depth = static_cast<int>(rows.end);
    RoutedCursor start = {&kernel::Routing::at(routing.offsets, 0, expert * routing.leaves()),
                          static_cast<int>(routing.first), begin, depth, to.grid ? begin : depth};
    start.advance(0);
    Block::multiply(a, b, start, to, expert * a.columns * to.out.stride, a.columns,
                    Index{block % row_blocks} * Block::rows,
                    Index{block / row_blocks % column_blocks} * Block::columns);
  }
};

template <class Block>
void launch_grouped(Queue& queue, const kernel::GroupedMatmul& k) {
  using Operand = Matrix<typename Block::Element>;
  const ProductOutput to = {k.out, k.accumulate, nullptr, k.grid};
  const auto column_blocks = static_cast<int>(divide_up(k.out.columns, Block::columns));
  if constexpr (Block::sums_rows) {
    const auto row_blocks = static_cast<int>(divide_up(k.a.columns, Block::rows));
    launch<product_threads, 1>(
        queue, Block::grid_of(Index{k.routing.experts} * row_blocks * column_blocks),
        WeightGradients<Block>{Operand::of(k.a), Operand::of(k.b), to, k.routing, row_blocks,
                               column_blocks});
  } else {
    // Each expert's last tile may be short.
    const Index row_blocks = std::min(k.a.rows, k.a.rows / Block::rows + k.routing.experts);
    const Leaves leaves = k.grid ? k.leaves : Leaves{.size = k.a.columns};
    launch<product_threads, 1>(
        queue, Block::grid_of(row_blocks * column_blocks),
        RoutedProduct<Block>{Operand::of(k.a), Operand::of(k.b), to, k.routing,
                             DepthCursor::of(k.a.columns, leaves), column_blocks});
  }
}

}  // namespace

void run(Queue& queue, const kernel::GroupedMatmul& k) {
  with_product_block(k.a.type, k.transpose_a, k.transpose_b, bool(k.grid),
                     [&]<class Block>(Block) { launch_grouped<Block>(queue, k); });
}

}  // namespace plait::cuda::own
