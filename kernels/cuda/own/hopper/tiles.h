#pragma once

// Matrices in shared memory as TMA leaves them and wgmma reads them, and the way back out.

#include "kernels/cuda/own/fragment.h"
#include "kernels/cuda/simt/hopper.h"

namespace plait::cuda::own::hopper {

constexpr int line_bytes = box_side * sizeof(Bf16);
constexpr int box_bytes = box_side * line_bytes;
constexpr int wgmma_depth = 16;

// Where the 16-byte unit `unit` of a line lies, so that eight lines' are in different banks.
PLAIT_DEVICE int swizzled(int line, int unit) { return line * line_bytes + (unit ^ line % 8) * 16; }

// `rows` x `columns` of bf16, at a multiple of 1,024 bytes. It is made of panels of 64 columns, one
// after another, and a panel has a swizzled line for each row.
template <int rows, int columns>
struct SharedTile {
  static constexpr int panel_bytes = rows * line_bytes;
  static constexpr int bytes = columns / box_side * panel_bytes;

  std::byte* data;

  // Starts filling it with the elements from `origin` on. Their bytes count on `barrier`.
  PLAIT_DEVICE void load(const TensorMap& map, BoxOrigin origin, Barrier* barrier) const {
    PLAIT_UNROLL
    for (int box = 0; box < bytes / box_bytes; ++box) {
      load_box(data + box * box_bytes, map, origin_of(box, origin), barrier);
    }
  }
  // The same for both blocks of a cluster, of which this one is `block`. Each fetches half.
  PLAIT_DEVICE void load_half(const TensorMap& map, BoxOrigin origin, Barrier* barrier,
                              int block) const {
    PLAIT_UNROLL
    for (int pair = 0; pair < bytes / box_bytes; pair += 2) {
      multicast_box(data + (pair + block) * box_bytes, map, origin_of(pair + block, origin),
                    barrier);
    }
  }

  // The tile as an operand, at the 16 depths from `term`. They go down its rows if it is
  // `depth_major`, and else along them.
  template <bool depth_major>
  PLAIT_DEVICE std::uint64_t descriptor(int term) const {
    constexpr std::uint64_t swizzle_128 = std::uint64_t{1} << 62;
    constexpr std::uint64_t between_panels = std::uint64_t{panel_bytes / 16} << 16;
    constexpr std::uint64_t between_eight_lines = std::uint64_t{8 * line_bytes / 16} << 32;
    const int offset =
        depth_major ? term * line_bytes : term / box_side * panel_bytes + term % box_side * 2;
    const std::uint32_t start = (shared_address(data) & 0x3ffff) / 16 + offset / 16;
    return swizzle_128 | between_eight_lines | between_panels | start;
  }

 private:
  PLAIT_DEVICE static BoxOrigin origin_of(unsigned box, BoxOrigin origin) {
    origin.row += box % (rows / box_side) * box_side;
    origin.column += box / (rows / box_side) * box_side;
    return origin;
  }
};

// Call it after the wait for the products that wrote the sums, and before the fence of those that
// add to them.
template <int columns>
PLAIT_DEVICE void pin_all(Fragment<1, columns>& sums) {
  sums.for_each([](float& sum, Slot) { pin(sum); });
}

// Each consumer warp has this much shared memory, through which its results leave.
constexpr int staging_bytes = strip_rows * line_bytes;

// Stores a warp's sums as the first rows of `out`, which are aligned. A lane holds only pairs of
// elements, so they pass through `staging`, and leave it in whole lines.
template <int columns>
PLAIT_DEVICE void store_strip(const Fragment<1, columns>& sums, const Matrix<Bf16>& out,
                              std::byte* staging) {
  constexpr int lines_at_once = warp_size / 8;
  const int lane = lane_index(), own_line = lane / 8, unit = lane % 8;
  const int rows = static_cast<int>(out.rows) - own_line;
  const int width = static_cast<int>(out.columns) - unit * vec_size;
  Bf16* const to = &out.at(own_line, unit * vec_size);
  PLAIT_UNROLL
  for (int panel = 0; panel < columns; panel += box_side) {
    PLAIT_UNROLL
    for (int across = 0; across < box_side / 16; ++across) {
      store_matrices(staging + swizzled(lane % 16, 2 * across + lane / 16),
                     sums.as_operand(0, panel / 16 + across));
    }
    sync_warp();
    if (panel + vec_size <= width) {
      PLAIT_UNROLL
      for (int down = 0; down < strip_rows; down += lines_at_once) {
        const auto words = *reinterpret_cast<Words*>(staging + swizzled(own_line + down, unit));
        if (down < rows) store_words(to + down * out.stride + panel, words);
      }
    } else if (panel < width) {
      PLAIT_ROLLED
      for (int down = 0; down < smaller(strip_rows, rows); down += lines_at_once) {
        const auto* from = reinterpret_cast<Bf16*>(staging + swizzled(own_line + down, unit));
        PLAIT_ROLLED
        for (int i = 0; panel + i < width; ++i) to[down * out.stride + panel + i] = from[i];
      }
    }
    sync_warp();
  }
}

}  // namespace plait::cuda::own::hopper
