// Dense products with Ampere's instructions.

#include "kernels/cuda/own/gemm_block.h"
#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda::own {
namespace {

template <class T>
struct Batch {
  Matrix<T> first;
  Index stride;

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
                    block % row_blocks * Block::rows,
                    block / row_blocks % column_blocks * Block::columns);
  }
};

}  // namespace

void ampere::run(Queue& queue, const MatmulBatch& k) {
  with_product_block(k, [&]<class Block>(Block) {
    using Operand = Matrix<typename Block::Element>;
    const Product<Block> body = {{Operand::of(k.a), k.a_stride},
                                 {Operand::of(k.b), k.b_stride},
                                 ProductOutput::of(k),
                                 k.out_stride,
                                 DepthCursor::of(k),
                                 static_cast<int>(divide_up(k.out.rows, Block::rows)),
                                 static_cast<int>(divide_up(k.out.columns, Block::columns))};
    launch<product_threads, 1>(
        queue, Block::grid_of(Index{k.count} * body.row_blocks * body.column_blocks), body);
  });
}

}  // namespace plait::cuda::own
