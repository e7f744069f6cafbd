#pragma once

// A matrix product on wgmma. It adds the same 16 terms at a time as the kernel of gemm_block.h, in
// the same order, so it has that one's bits.
//
// A Schedule says which tiles there are. It has:
//  - `cluster_blocks`: 1, or 2 if pairs of blocks have tiles with the same columns and depths;
//  - `for_each(visit)`, which calls visit(ProductTile) for each tile of this block.

#include <limits>

#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/own/depth_cursors.h"
#include "kernels/cuda/own/hopper/pipeline.h"
#include "kernels/cuda/own/hopper/tiles.h"
#include "kernels/cuda/own/product_output.h"

namespace plait::cuda::own::hopper {

// Sums on a grid take three times the registers, so their tiles are half as wide.
template <class Form>
constexpr int tile_columns = Form::on_grid ? 128 : 256;

template <class Cursor>
struct ProductTile {
  int row;  // These two are its origin in a and b, and in the output.
  int column;
  int end_row;  // The output's rows from here on are not its own.
  int a_batch;
  int b_batch;
  Index out_offset;  // Of the output's matrix, in elements.
  Cursor start;
};

// The order of one matrix's tiles: down a band of rows and then across, so that those in flight
// share their operands in the L2 cache.
struct TileOrder {
  unsigned down, across;  // In tiles.
  unsigned band;

  PLAIT_PORTABLE unsigned count() const { return down * across; }
  // Calls visit(row, column), in tiles.
  template <class Visit>
  PLAIT_DEVICE void at(unsigned index, Visit visit) const {
    const unsigned first = index / (band * across) * band, within = index - first * across;
    const unsigned height = smaller(band, down - first);
    visit(static_cast<int>(first + within % height), static_cast<int>(within / height));
  }
};

template <class Form>
TileOrder tile_order(Index rows, Index columns, int cluster_blocks) {
  return {static_cast<unsigned>(divide_up(rows, cluster_blocks * block_rows)),
          static_cast<unsigned>(divide_up(columns, tile_columns<Form>)), 16U / cluster_blocks};
}

template <class Form, class Schedule>
struct Product {
  static constexpr int width = tile_columns<Form>, cluster_blocks = Schedule::cluster_blocks;
  static constexpr bool a_depth_major = Form::transpose_a, b_depth_major = !Form::transpose_b;

  // A stage has 64 depths: a box of a for each warpgroup, and then b.
  using Left = SharedTile<box_side, box_side>;
  using Right =
      std::conditional_t<b_depth_major, SharedTile<box_side, width>, SharedTile<width, box_side>>;
  static constexpr int stage_bytes = consumer_groups * Left::bytes + Right::bytes;
  static constexpr int stages = (192 << 10) / stage_bytes;
  using Stages = Ring<stages, cluster_blocks>;
  static constexpr int staging_offset = stages * stage_bytes;
  static constexpr int barriers_offset = staging_offset + consumer_warps * staging_bytes;
  static constexpr int shared_bytes = barriers_offset + Stages::bytes;

  TensorMap a, b;
  ProductOutput to;
  Schedule schedule;
  std::int32_t* stalled;

  PLAIT_DEVICE void operator()() const {
    Stages ring(shared_memory() + barriers_offset, stalled);
    if (thread_index() == 0) {
      ring.init();
      fence_async_proxy();
    }
    cluster_blocks == 1 ? sync_block() : sync_cluster();
    specialize_warps(
        [&] {
          schedule.for_each([&](const auto& tile) { fetch(ring, tile); });
          // A block must outlast its partner's last arrivals at its barriers.
          for (int i = 0; cluster_blocks > 1 && i < stages; ++i, ring.advance()) ring.await_empty();
        },
        [&](int warpgroup) {
          schedule.for_each([&](const auto& tile) { multiply(ring, tile, warpgroup); });
        });
  }

 private:
  PLAIT_DEVICE static Left left(int stage, int warpgroup) {
    return {shared_memory() + stage * stage_bytes + warpgroup * Left::bytes};
  }
  PLAIT_DEVICE static Right right(int stage) { return {left(stage, consumer_groups).data}; }

  template <bool depth_major>
  PLAIT_DEVICE static BoxOrigin origin(int index, int term, int batch) {
    return depth_major ? BoxOrigin{index, term, batch} : BoxOrigin{term, index, batch};
  }

  template <class Cursor>
  PLAIT_DEVICE void fetch(Stages& ring, const ProductTile<Cursor>& tile) const {
    PLAIT_ROLLED
    for (Cursor at = tile.start; at.begin < at.depth; at.advance(box_side), ring.advance()) {
      ring.start_filling(stage_bytes);
      PLAIT_UNROLL
      for (int group = 0; group < consumer_groups; ++group) {
        const int row = tile.row + group * box_side;
        left(ring.stage(), group)
            .load(a, origin<a_depth_major>(row, at.begin, tile.a_batch), ring.full());
      }
      const BoxOrigin of_b = origin<b_depth_major>(tile.column, at.begin, tile.b_batch);
      if constexpr (cluster_blocks == 1) {
        right(ring.stage()).load(b, of_b, ring.full());
      } else {
        right(ring.stage()).load_half(b, of_b, ring.full(), block_index() % 2);
      }
    }
  }

  template <class Cursor>
  PLAIT_DEVICE void multiply(Stages& ring, const ProductTile<Cursor>& tile, int warpgroup) const {
    const int row = tile.row + warp_index() * strip_rows;
    const auto corner = [&] {
      return OutputCorner::of(to, tile.out_offset, tile.end_row, row, tile.column);
    };
    ProductSums<1, width, Form::on_grid> sums;
    PLAIT_ROLLED
    for (Cursor at = tile.start; at.begin < at.depth; at.advance(std::numeric_limits<int>::max())) {
      multiply_leaf(ring, sums.leaf, uniform(at.leaf_end - at.begin), warpgroup);
      sums.end_leaf(to.grid, corner());
    }
    sums.finish(to, corner(), [](const Matrix<Bf16>& out, const auto& values) {
      store_strip(values, out, shared_memory() + staging_offset + warp_index() * staging_bytes);
    });
  }

  // One stage's products run while the warpgroup waits for those of the stage before.
  PLAIT_DEVICE static void multiply_leaf(Stages& ring, Fragment<1, width>& sums, int terms,
                                         int warpgroup) {
    Stages before = ring;
    PLAIT_ROLLED
    for (int done = 0; done < terms; done += box_side) {
      const Left own_rows = left(ring.stage(), warpgroup);
      const Right columns = right(ring.stage());
      ring.await_full();
      if (terms - done < box_side) [[unlikely]]
        clear_beyond(terms - done, own_rows, columns);
      wgmma_fence();
      PLAIT_UNROLL
      for (int term = 0; term < box_side; term += wgmma_depth) {
        wgmma<a_depth_major, b_depth_major>(
            sums.at[0], own_rows.template descriptor<a_depth_major>(term),
            columns.template descriptor<b_depth_major>(term), term > 0 || done > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (done > 0) before.release();
      before = ring;
      ring.advance();
    }
    wgmma_wait<0>();
    pin_all(sums);
    before.release();
  }

  // The depths past a leaf's end are another's, or were never written. Both warpgroups clear all
  // of b's, so neither need wait for the other.
  PLAIT_DEVICE static void clear_beyond(int terms, const Left& own_rows, const Right& columns) {
    const auto clear = [&](std::byte* data, int bytes, bool depth_major) {
      PLAIT_ROLLED
      for (int i = thread_index() % warpgroup_size; i < bytes / 16; i += warpgroup_size) {
        const int line = i / 8, unit = i % 8;
        if ((depth_major ? line % box_side : unit * vec_size) < terms) continue;
        store_for_wgmma(data + swizzled(line, unit), {});
      }
    };
    clear(own_rows.data, Left::bytes, a_depth_major);
    clear(columns.data, Right::bytes, b_depth_major);
    fence_async_proxy();
    sync_warpgroup();
  }
};

// `count` matrices like `x`, which lie `stride` elements apart.
inline TensorMap map_of(Queue& queue, const Tensor& x, Index count = 1, Index stride = 0) {
  const Index between = count > 1 ? stride : x.stride;
  return queue.tensor_map({x.data(), {x.columns, x.rows, count, 1}, {x.stride, between, between}});
}

// `tasks` are the most tiles that the schedule may have for clusters.
template <class Form, class Schedule>
void launch_product(const Target& target, const TensorMap& a, const TensorMap& b,
                    const kernel::Matmul& k, const Schedule& schedule, Index tasks) {
  using Body = Product<Form, Schedule>;
  launch_persistent<Schedule::cluster_blocks>(
      target, tasks, Body::shared_bytes,
      Body{a, b, ProductOutput::of(k), schedule, target.stalled});
}

// Along a line, a box starts at a whole vector, and only whole vectors are cleared. So must leaves.
inline bool suits_product(const kernel::Matmul& k) {
  const Leaves& leaves = k.leaves;
  const bool has_one_period = leaves.period - leaves.first >= k.depth();
  const bool on_vecs = leaves.size % vec_size == 0 &&
                       (has_one_period || (leaves.period | leaves.first) % vec_size == 0);
  return k.a.type == DType::bf16 && k.b.type == DType::bf16 && has_aligned_rows(k.a) &&
         has_aligned_rows(k.b) && (k.out.type != DType::bf16 || has_aligned_rows(k.out)) &&
         (!k.grid || k.transpose_a || on_vecs);
}

}  // namespace plait::cuda::own::hopper
