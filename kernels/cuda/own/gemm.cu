// A block computes one tile of the result over the whole depth, in steps that start with each leaf.
// So an element's bits do not depend on the matrices' other sizes, or on where they lie.

#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/own/gemm_tiles.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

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

// Eight warps, four down and two across. Sums on a grid take three times the registers, so their
// tiles are half as wide.
template <class T, bool transpose_a, bool transpose_b, bool on_grid>
struct Product {
  static constexpr int strips = 2;
  static constexpr int warp_rows = strips * strip_rows, warp_columns = on_grid ? 32 : 64;
  static constexpr int block_rows = 4 * warp_rows, block_columns = 2 * warp_columns;
  using Left = OperandTile<T, block_rows, transpose_a>;
  using Right = OperandTile<T, block_columns, !transpose_b>;
  using Sums = Fragment<strips, warp_columns>;
  static constexpr int stage_bytes = Left::bytes + Right::bytes;

  Batch<T> a, b;
  GemmCall call;
  SumGrid grid;
  DepthCursor start;
  int row_blocks, column_blocks;

  PLAIT_DEVICE void operator()() const {
    // Blocks that share columns of b are adjacent, since a weight is the larger operand.
    const auto block = static_cast<unsigned>(block_index());
    const Index first_row = Index{block % row_blocks} * block_rows;
    const Index first_column = Index{block / row_blocks % column_blocks} * block_columns;
    const Index batch = block / row_blocks / column_blocks;
    const int row = warp_index() / 2 * warp_rows, column = warp_index() % 2 * warp_columns;
    const bool has_work = first_row + row < call.d.columns && first_column + column < call.d.rows;

    DepthCursor ahead = start, now = start;
    const auto fetch = [&](int stage) {
      left(stage).fetch(a[batch], first_row, ahead.begin, ahead.end(Left::depth));
      right(stage).fetch(b[batch], first_column, ahead.begin, ahead.end(Left::depth));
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
      if (ahead.begin < ahead.depth) fetch(stage ^ 1);
      if (!has_work) continue;
      const int end = now.end(Left::depth);
      add_products(sums, left(stage), right(stage), row, column, end - now.begin);
      if constexpr (on_grid) {
        if (end < now.leaf_end) continue;
        sums.for_each([&](float& leaf, Slot slot) {
          steps[slot.strip][slot.tile][slot.element] += grid.steps(leaf);
          leaf = 0;
        });
      }
    }

    sums.for_each([&](float sum, Slot slot) {
      const Index r = first_row + row + row_of_line(slot.line());
      const Index c = first_column + column + slot.column();
      if (r >= call.d.columns || c >= call.d.rows) return;
      const Index offset = batch * call.d.batch_stride + r * call.d.leading + c;
      if constexpr (on_grid) {
        std::int64_t& out = static_cast<std::int64_t*>(call.d.data)[offset];
        out = steps[slot.strip][slot.tile][slot.element] + (call.accumulate ? out : 0);
      } else if (std::is_same_v<T, Bf16> && call.d.type == DType::bf16) {
        store<Bf16>(sum, offset, c);
      } else {
        store<float>(sum, offset, c);
      }
    });
  }

  PLAIT_DEVICE static Left left(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes)};
  }
  PLAIT_DEVICE static Right right(int stage) {
    return {reinterpret_cast<T*>(shared_memory() + stage * stage_bytes + Left::bytes)};
  }

  template <class Out>
  PLAIT_DEVICE void store(float sum, Index offset, Index column) const {
    Out& out = static_cast<Out*>(call.d.data)[offset];
    if (call.bias != nullptr) sum += widen(static_cast<const Out*>(call.bias)[column]);
    out = narrow<Out>(call.accumulate ? widen(out) + sum : sum);
  }
};

template <class T, bool transpose_a, bool transpose_b, bool on_grid>
void launch_product(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  using Body = Product<T, transpose_a, transpose_b, on_grid>;
  const Index depth = call.transpose_a ? call.a.rows : call.a.columns;
  const Body body = {Batch<T>::of(call.b),
                     Batch<T>::of(call.a),
                     call,
                     grid,
                     DepthCursor::of(depth, on_grid ? leaves : Leaves{.size = depth}),
                     static_cast<int>(divide_up(call.d.columns, Body::block_rows)),
                     static_cast<int>(divide_up(call.d.rows, Body::block_columns))};
  launch<product_threads, 1>(queue,
                             {Index{call.batches} * body.row_blocks * body.column_blocks,
                              product_threads, 2 * Body::stage_bytes},
                             body);
}

// A call has its operands the other way round.
template <class T, bool on_grid>
void multiply_as(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  if (call.transpose_b) return launch_product<T, true, false, on_grid>(queue, call, grid, leaves);
  if (call.transpose_a) return launch_product<T, false, true, on_grid>(queue, call, grid, leaves);
  launch_product<T, false, false, on_grid>(queue, call, grid, leaves);
}

}  // namespace

void multiply(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  with_element(call.a.type, [&]<class T>(T) {
    grid ? multiply_as<T, true>(queue, call, grid, leaves)
         : multiply_as<T, false>(queue, call, grid, leaves);
  });
}

}  // namespace plait::cuda::own
