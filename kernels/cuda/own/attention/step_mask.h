#pragma once

// The dropout mask of a block's scores in one step. It arrives in shared memory with the step's
// tokens, copied from where DrawDropout left it, or else drawn on the spot.

#include "kernels/cuda/own/attention/softmax_options.h"

namespace plait::cuda::own {

// A SoftmaxOptions's `drawn_dropout`, if it has one.
struct DrawnDropout {
  const std::byte* data = nullptr;
  kernel::SeenTiles tiles;
  Index head_bytes = 0;
  int heads = 0;
  unsigned last_tile = 0;

  static DrawnDropout of(const kernel::HeadLayout& layout, const kernel::SoftmaxOptions& softmax) {
    if (!softmax.drawn_dropout) return {};
    const auto tiles = kernel::SeenTiles::of(layout.queries, softmax.visibility.window);
    return {softmax.drawn_dropout.data<const std::byte>(), tiles,
            softmax.drawn_dropout.stride * size_of(DType::i32), layout.heads,
            static_cast<unsigned>(tiles.count() - 1)};
  }

  // The bytes of one of a head's tiles. One without a seen key has no weight to keep, so any other
  // tile's do for it.
  PLAIT_DEVICE const std::byte* tile(int sample, int head, int row, int column) const {
    const Index number = smaller(static_cast<unsigned>(tiles.number(row, column)), last_tile);
    return data + (Index{sample} * heads + head) * head_bytes +
           number * kernel::SeenTiles::bytes_each;
  }
};

// Tiles of 16 queries by 16 keys, row by row, each laid out as in DrawDropout.
template <int tiles_per_warp>
struct StepMask {
  static constexpr int side = kernel::SeenTiles::side;
  static constexpr int tile_bytes = kernel::SeenTiles::bytes_each;

  std::byte* shared;
  int warps;
  int columns;

  // The whole block starts fetching the tiles from `query` and `key` on.
  PLAIT_DEVICE void fetch(const SoftmaxOptions& options, const DrawnDropout& drawn, int sample,
                          int head, unsigned query, unsigned key) const {
    if (!options.dropout) return;
    if (drawn.data != nullptr) return copy(drawn, sample, head, query / side, key / side);
    // Read again at each step: held, Philox's round keys would crowd the accumulators out.
    const DropoutGenerator draw = options.dropout.draw();
    PLAIT_UNROLL
    for (int i = 0; i < tiles_per_warp; ++i) {
      const int tile = warp_index() * tiles_per_warp + i;
      shared[tile * tile_bytes + lane_index()] =
          static_cast<std::byte>(options.kept(draw, sample, head, query + tile / columns * side,
                                              key + tile % columns * side, lane_index()));
    }
  }

  // The kept slots of `lane` in one tile.
  PLAIT_DEVICE std::uint32_t kept(int row, int column, int lane) const {
    return static_cast<std::uint32_t>(shared[(row * columns + column) * tile_bytes + lane]);
  }

 private:
  // Two threads copy a tile.
  PLAIT_DEVICE void copy(const DrawnDropout& drawn, int sample, int head, int first_row,
                         int first_column) const {
    const int tile = thread_index() >> 1, half = thread_index() & 1;
    if (tile >= warps * tiles_per_warp) return;
    const std::byte* from =
        drawn.tile(sample, head, first_row + tile / columns, first_column + tile % columns);
    copy_async(shared + thread_index() * sizeof(Words), from + half * sizeof(Words), true);
  }
};

}  // namespace plait::cuda::own
