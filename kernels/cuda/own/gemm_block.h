#pragma once

// A block computes one tile of a product over the whole depth, in steps that start with each leaf.
// So an element's bits do not depend on the matrices' other sizes, or on where they lie.

#include "kernels/cuda/own/depth_cursors.h"
#include "kernels/cuda/own/gemm_tiles.h"
#include "kernels/cuda/own/product_output.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

// Eight warps, four down and two across. Sums on a grid take three times the registers, so their
// tiles are half as wide.
template <class T, class Form>
struct ProductBlock {
  using Element = T;
  static constexpr bool sums_rows = Form::transpose_a, on_grid = Form::on_grid;
  static constexpr int strips = 2;
  static constexpr int warp_rows = strips * strip_rows, warp_columns = on_grid ? 32 : 64;
  static constexpr int rows = 4 * warp_rows, columns = 2 * warp_columns;
  using Left = OperandTile<T, rows, Form::transpose_a>;
  using Right = OperandTile<T, columns, !Form::transpose_b>;
  static constexpr int stage_bytes = Left::bytes + Right::bytes;

  static Grid grid_of(Index blocks) { return {blocks, product_threads, 2 * stage_bytes}; }

  // `to.out` is taken to start `offset` elements later, and to have `height` rows.
  template <class Cursor>
  PLAIT_DEVICE static void multiply(const Matrix<T>& a, const Matrix<T>& b, const Cursor& start,
                                    const ProductOutput& to, Index offset, int height,
                                    int first_row, int first_column) {
    const int row = warp_index() / 2 * warp_rows, column = warp_index() % 2 * warp_columns;
    const auto corner =
        OutputCorner::of(to, offset, height, first_row + row, first_column + column);

    Cursor ahead = start, now = start;
    const auto fetch = [&](int stage) {
      if (ahead.begin >= ahead.depth) return;
      left(stage).fetch(a, first_row, ahead.begin, ahead.end(Left::depth));
      right(stage).fetch(b, first_column, ahead.begin, ahead.end(Left::depth));
      ahead.advance(Left::depth);
    };
    ProductSums<strips, warp_columns, on_grid> sums;
    fetch(0);
    PLAIT_ROLLED
    for (int stage = 0; now.begin < now.depth; stage ^= 1, now.advance(Left::depth)) {
      // One barrier says both that this stage is full and that the other is free.
      wait_for_copies();
      sync_block();
      fetch(stage ^ 1);
      if (corner.rows <= 0 || corner.columns <= 0) continue;
      const int end = now.end(Left::depth);
      add_products(sums.leaf, left(stage), right(stage), row, column, end - now.begin);
      if (on_grid && end == now.leaf_end) {
        sums.end_leaf(to.grid, corner);
        sums.leaf = {};
      }
    }
    sums.finish(to, corner);
  }

 private:
  PLAIT_DEVICE static Left left(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes)};
  }
  PLAIT_DEVICE static Right right(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes + Left::bytes)};
  }
};

// Calls `run` with the ProductBlock for such a product.
template <class Run>
void with_product_block(const kernel::Matmul& k, Run run) {
  with_element(k.a.type, [&]<class T>(T) {
    with_product_form(k, [&]<class Form>(Form) { run(ProductBlock<T, Form>{}); });
  });
}

}  // namespace plait::cuda::own
