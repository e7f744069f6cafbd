#pragma once

// What flash attention's forward and backward kernels share, with Ampere's instructions.

#include "kernels/cuda/calls/attention_call.h"
#include "kernels/cuda/own/attention/operands.h"
#include "kernels/cuda/own/attention/score_masks.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {

constexpr int largest_tensor_core_head = 256;

// Tiles for scores under a soft cap. They are a type of their own, so that attention without a cap
// spends no instruction or register on one.
template <class Tiles>
struct Capped : Tiles {};

template <class Tiles>
constexpr bool is_capped = false;
template <class Tiles>
constexpr bool is_capped<Capped<Tiles>> = true;

// Turns raw scores into what the softmax takes, before their mask.
template <class Tiles>
PLAIT_DEVICE void cap(typename Tiles::Scores& scores, const SoftmaxOptions& options) {
  if constexpr (is_capped<Tiles>) {
    scores.for_each([&](float& score, Slot) { score = options.capped(score); });
  }
}

// The derivative of that, given its result.
template <class Tiles>
PLAIT_DEVICE float cap_slope(float score, const SoftmaxOptions& options) {
  return is_capped<Tiles> ? options.cap_slope(score) : 1;
}

// Calls run(tiles...), with Capped ones if the scores have a cap.
template <class Run, class... Tiles>
void with_cap(const kernel::FlashAttention& k, Run run, const Tiles&... tiles) {
  k.softmax_options.soft_cap > 0 ? run(Capped<Tiles>{tiles}...) : run(tiles...);
}

// How a result of [samples * rows, heads * head_size] is divided among blocks.
template <class Tiles>
struct Tiling {
  Tiles tiles;
  int heads;
  int row_blocks;
  int slices;  // Of a head's features.

  Tiling(const Tiles& tiles, int heads, const Head& result)
      : tiles(tiles),
        heads(heads),
        row_blocks(divide_up(result.rows, tiles.rows())),
        slices(divide_up(result.size, Tiles::width)) {}

  Grid grid(int samples, Index shared_bytes) const {
    return {Index{samples} * heads * row_blocks * slices, tiles.warps() * warp_size, shared_bytes};
  }

  // A head's blocks are adjacent, so that they share the cache. Its longest should start first:
  // those of the last queries, or of the first keys.
  PLAIT_DEVICE BlockOrigin origin(bool last_rows_first) const {
    const auto block = static_cast<unsigned>(block_index());
    const int order = block / slices % row_blocks, head = block / slices / row_blocks;
    const int first_row = (last_rows_first ? row_blocks - 1 - order : order) * tiles.rows();
    return {head / heads, head % heads, static_cast<int>(block % slices) * Tiles::width, first_row,
            first_row + warp_index() * Tiles::strips * strip_rows};
  }
};

// Shared memory holds `kept` matrices of the block's own rows, and then two stages of a streamed
// pair. While one stage is multiplied, the next is on its way.
template <class Tiles, int kept>
struct Buffers {
  Tiles tiles;

  using Mask = StepMask<Tiles::strips * Tiles::step / 16>;

  // After the pair, a stage has room for two floats per row, and for a bit per score.
  PLAIT_PORTABLE int mask_offset() const { return 2 * Tiles::step * (tiles.row_bytes() + 4); }
  PLAIT_PORTABLE int stage_bytes() const { return mask_offset() + tiles.rows() * Tiles::step / 8; }
  PLAIT_PORTABLE int own_bytes() const { return tiles.rows() * tiles.row_bytes(); }
  PLAIT_PORTABLE int bytes() const { return kept * own_bytes() + 2 * stage_bytes(); }

  PLAIT_DEVICE std::byte* of_block(int which) const {
    return shared_memory() + which * own_bytes();
  }
  PLAIT_DEVICE std::byte* of_warp(int which) const {
    return of_block(which) + warp_index() * Tiles::strips * strip_rows * tiles.row_bytes();
  }
  PLAIT_DEVICE std::byte* streamed(int stage, int which) const {
    return of_block(kept) + stage * stage_bytes() + which * Tiles::step * tiles.row_bytes();
  }

  // For scores that are `keys` wide.
  PLAIT_DEVICE Mask mask(int stage, int keys) const {
    return {streamed(stage, 0) + mask_offset(), tiles.warps(), keys / Mask::side};
  }
  // The warp's rows of a kept matrix. Call it after `arrive`.
  template <int which>
  PLAIT_DEVICE auto own() const {
    return typename Tiles::template Own<which>{of_warp(which)};
  }

  PLAIT_DEVICE void fetch_pair(int stage, const Head& first, const Head& second, int row) const {
    tiles.fetch(streamed(stage, 0), Tiles::step, first, row);
    tiles.fetch(streamed(stage, 1), Tiles::step, second, row);
  }

  // Waits for all that the block has fetched.
  PLAIT_DEVICE static void arrive() {
    wait_for_copies();
    sync_block();
  }

  // Calls use(stage, row) for each step from `begin` to `end`, the first of which has arrived in
  // stage 0. One barrier a step says both that one stage is full and that the other is free.
  template <class Fetch, class Use>
  PLAIT_DEVICE void stream(int begin, int end, Fetch fetch, Use use) const {
    PLAIT_ROLLED
    for (int row = begin, stage = 0; row < end; row += Tiles::step, stage ^= 1) {
      if (row + Tiles::step < end) fetch(stage ^ 1, row + Tiles::step);
      use(stage, row);
      arrive();
    }
  }
};

// The plain tiles with the most warps whose buffers fit the chip.
template <int kept>
PlainTiles plain_tiles(const Chip& chip, int head_size) {
  PlainTiles tiles = {static_cast<int>(round_up(head_size, vec_size)), 4};
  while (tiles.warp_count > 1 && Buffers<PlainTiles, kept>{tiles}.bytes() > chip.shared_bytes) {
    tiles.warp_count /= 2;
  }
  return tiles;
}

// A block of queries: its attention and dropout masks.
template <class Tiles>
class QueryBlock {
 public:
  PLAIT_DEVICE QueryBlock(const Tiles& tiles, const SoftmaxOptions& options,
                          const BlockOrigin& origin)
      : options_(options), origin_(origin) {
    const Visibility& visibility = options.visibility;
    seen_by_all_ = {
        visibility.keys_seen_by(origin.sample, origin.first_row + tiles.rows() - 1).begin,
        visibility.keys_seen_by(origin.sample, origin.first_row).end};
  }

  // Sets the unseen among the scores of the keys from `key` to -infinity.
  PLAIT_DEVICE void hide(typename Tiles::Scores& scores, int key) const {
    const Visibility& visibility = options_.visibility;
    if (visibility.explicit_mask) {
      apply_mask<Tiles>(scores, [&](int row, int column) {
        return visibility.mask_hides(origin_.sample, origin_.warp_row + row, key + column);
      });
    } else if (!seen_by_all_.covers(key, Tiles::step)) {
      hide_outside<Tiles>(scores, key, [&](int line) {
        return visibility.keys_seen_by(origin_.sample, origin_.warp_row + row_of_line(line));
      });
    }
  }

  // Zeroes what dropout drops. It scales nothing.
  template <class Mask>
  PLAIT_DEVICE void drop(typename Tiles::Scores& values, const Mask& mask) const {
    if (!options_.dropout) return;
    ScoreBits<Tiles>::of_tiles([&](int strip, int tile) {
      return mask.kept(warp_index() * Tiles::strips + strip, tile, lane_index());
    }).clear_others(values);
  }

 private:
  const SoftmaxOptions& options_;
  BlockOrigin origin_;
  Span seen_by_all_;
};

// Starts fetching what a block of queries needs for the step that begins at `key`.
template <class Tiles, int kept>
PLAIT_DEVICE void fetch_keys(const Buffers<Tiles, kept>& buffers, const Operands& in,
                             const BlockOrigin& at, int stage, int key) {
  const int key_head = in.layout.key_value_head(at.head);
  buffers.fetch_pair(stage, in.k.of_head(at.sample, key_head), in.v.of_head(at.sample, key_head),
                     key);
  buffers.mask(stage, Tiles::step)
      .fetch(in.options, in.drawn, at.sample, at.head, at.first_row, key);
}

}  // namespace plait::cuda::own
