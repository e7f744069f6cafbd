#pragma once

// A block computes one tile of a product over the whole depth, in steps that start with each leaf.
// So an element's bits do not depend on the matrices' other sizes, or on where they lie.

#include "core/kernel.h"
#include "kernels/cuda/own/gemm_tiles.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

// Walks the depth in steps that end where a leaf does.
struct DepthCursor {
  int depth;
  int leaf_size;
  int period;
  int period_end;
  int begin = 0;
  int leaf_end = smaller(leaf_size, period_end);

  static DepthCursor of(Index depth, const Leaves& leaves) {
    const auto at_most_all = [&](Index terms) { return static_cast<int>(std::min(terms, depth)); };
    return {at_most_all(depth), at_most_all(leaves.size), at_most_all(leaves.period),
            at_most_all(leaves.period - leaves.first)};
  }

  PLAIT_DEVICE int end(int step) const { return begin + smaller(step, leaf_end - begin); }
  PLAIT_DEVICE void advance(int step) {
    begin = end(step);
    if (begin < leaf_end) return;
    if (begin == period_end) period_end += smaller(period, depth - begin);
    leaf_end += smaller(leaf_size, period_end - begin);
  }
};

// Where a product goes, and how.
struct ProductOutput {
  Tensor out;
  bool accumulate;
  const void* bias;  // Of out's type, or null.
  SumGrid grid;
};

// Eight warps, four down and two across. Sums on a grid take three times the registers, so their
// tiles are half as wide.
template <class T, bool transpose_a, bool transpose_b, bool on_grid>
struct ProductBlock {
  using Element = T;
  static constexpr bool sums_rows = transpose_a;
  static constexpr int strips = 2;
  static constexpr int warp_rows = strips * strip_rows, warp_columns = on_grid ? 32 : 64;
  static constexpr int rows = 4 * warp_rows, columns = 2 * warp_columns;
  using Left = OperandTile<T, rows, transpose_a>;
  using Right = OperandTile<T, columns, !transpose_b>;
  using Sums = Fragment<strips, warp_columns>;
  static constexpr int stage_bytes = Left::bytes + Right::bytes;

  static Grid grid_of(Index blocks) { return {blocks, product_threads, 2 * stage_bytes}; }

  // `to.out` is taken to start `offset` elements later, and to have `height` rows.
  template <class Cursor>
  PLAIT_DEVICE static void multiply(const Matrix<T>& a, const Matrix<T>& b, const Cursor& start,
                                    const ProductOutput& to, Index offset, Index height,
                                    Index first_row, Index first_column) {
    const int row = warp_index() / 2 * warp_rows, column = warp_index() % 2 * warp_columns;
    const bool has_work = first_row + row < height && first_column + column < to.out.columns;

    Cursor ahead = start, now = start;
    const auto fetch = [&](int stage) {
      if (ahead.begin >= ahead.depth) return;
      left(stage).fetch(a, first_row, ahead.begin, ahead.end(Left::depth));
      right(stage).fetch(b, first_column, ahead.begin, ahead.end(Left::depth));
      ahead.advance(Left::depth);
    };
    Sums sums;
    [[maybe_unused]] std::int64_t steps[strips][warp_columns / 8][4] = {};
    fetch(0);
    PLAIT_ROLLED
    for (int stage = 0; now.begin < now.depth; stage ^= 1, now.advance(Left::depth)) {
      // One barrier says both that this stage is full and that the other is free.
      wait_for_copies();
      sync_block();
      fetch(stage ^ 1);
      if (!has_work) continue;
      const int end = now.end(Left::depth);
      add_products(sums, left(stage), right(stage), row, column, end - now.begin);
      if constexpr (on_grid) {
        if (end < now.leaf_end) continue;
        sums.for_each([&](float& leaf, Slot slot) {
          steps[slot.strip][slot.tile][slot.element] += to.grid.steps(leaf);
          leaf = 0;
        });
      }
    }

    sums.for_each([&](float sum, Slot slot) {
      const Index r = first_row + row + row_of_line(slot.line());
      const Index c = first_column + column + slot.column();
      if (r >= height || c >= to.out.columns) return;
      const Index place = offset + r * to.out.stride + c;
      if constexpr (on_grid) {
        const std::int64_t total = steps[slot.strip][slot.tile][slot.element];
        if (to.out.type == DType::i64) {
          std::int64_t& out = element<std::int64_t>(to, place);
          out = total + (to.accumulate ? out : 0);
          return;
        }
        sum = static_cast<float>(total) * (1 / to.grid.steps_per_unit);
      }
      if (std::is_same_v<T, Bf16> && to.out.type == DType::bf16) {
        store<Bf16>(to, sum, place, c);
      } else {
        store<float>(to, sum, place, c);
      }
    });
  }

 private:
  PLAIT_DEVICE static Left left(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes)};
  }
  PLAIT_DEVICE static Right right(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes + Left::bytes)};
  }

  template <class Out>
  PLAIT_DEVICE static Out& element(const ProductOutput& to, Index place) {
    return reinterpret_cast<Out*>(to.out.address)[place];  // NOLINT(performance-no-int-to-ptr)
  }

  template <class Out>
  PLAIT_DEVICE static void store(const ProductOutput& to, float sum, Index place, Index column) {
    Out& out = element<Out>(to, place);
    if (to.bias != nullptr) sum += widen(static_cast<const Out*>(to.bias)[column]);
    out = narrow<Out>(to.accumulate ? widen(out) + sum : sum);
  }
};

// Calls `run` with the ProductBlock for such a product.
template <class Run>
void with_product_block(DType type, bool transpose_a, bool transpose_b, bool on_grid, Run run) {
  const auto with_transposes = [&]<class T, bool grid>(T, std::bool_constant<grid>) {
    if (transpose_a) return run(ProductBlock<T, true, false, grid>{});
    if (transpose_b) return run(ProductBlock<T, false, true, grid>{});
    run(ProductBlock<T, false, false, grid>{});
  };
  with_element(type, [&](auto element) {
    on_grid ? with_transposes(element, std::true_type{})
            : with_transposes(element, std::false_type{});
  });
}

}  // namespace plait::cuda::own
