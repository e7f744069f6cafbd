// Our own matrix product, for a library's call.

#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/own/gemm_block.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own {
namespace {

// The row-major matrices that a call's column-major one stands for.
template <class T>
struct Batch {
  Matrix<T> first;
  Index stride;

  static Batch of(const GemmMatrix& x) {
    return {{static_cast<T*>(x.data), x.columns, x.rows, x.leading}, x.batch_stride};
  }
  PLAIT_DEVICE Matrix<T> operator[](Index index) const {
    return {first.data + index * stride, first.rows, first.columns, first.stride};
  }
};

template <class Block>
struct Product {
  Batch<typename Block::Element> a, b;
  ProductOutput to;
  Index batch_stride;
  DepthCursor start;
  int row_blocks, column_blocks;

  PLAIT_DEVICE void operator()() const {
    // Blocks that share columns of b are adjacent, since a weight is the larger operand.
    const auto block = static_cast<unsigned>(block_index());
    const Index batch = block / row_blocks / column_blocks;
    Block::multiply(a[batch], b[batch], start, to, batch * batch_stride, to.out.rows,
                    Index{block % row_blocks} * Block::rows,
                    Index{block / row_blocks % column_blocks} * Block::columns);
  }
};

}  // namespace

// A GemmCall is column-major, so its b is the left operand here.
void multiply(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  const Index depth = call.transpose_a ? call.a.rows : call.a.columns;
  Tensor out = Tensor::at(call.d.data, call.d.type, call.d.columns, call.d.rows);
  out.stride = call.d.leading;
  with_product_block(
      call.a.type, call.transpose_b, call.transpose_a, bool(grid), [&]<class Block>(Block) {
        using Operand = Batch<typename Block::Element>;
        const Product<Block> body = {Operand::of(call.b),
                                     Operand::of(call.a),
                                     {out, call.accumulate, call.bias, grid},
                                     call.d.batch_stride,
                                     DepthCursor::of(depth, grid ? leaves : Leaves{.size = depth}),
                                     static_cast<int>(divide_up(out.rows, Block::rows)),
                                     static_cast<int>(divide_up(out.columns, Block::columns))};
        launch<product_threads, 1>(
            queue, Block::grid_of(Index{call.batches} * body.row_blocks * body.column_blocks),
            body);
      });
}

}  // namespace plait::cuda::own
