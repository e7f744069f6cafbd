#pragma once

#include "core/tensor.h"
#include "kernels/cuda/simt/matrix.h"

namespace plait::cuda::own {

// A warp's rows come in strips of the height of a tensor core's tile.
constexpr int strip_rows = 16;

// Lanes form eight quads. A quad shares rows, and its four lanes take column pairs in turn.
PLAIT_DEVICE int quad_index() { return lane_index() >> 2; }
PLAIT_DEVICE int place_in_quad() { return lane_index() & 3; }

// A lane has two lines, or rows, in each strip. This is the row of `line` among the warp's.
PLAIT_DEVICE int row_of_line(int line) { return 8 * line + quad_index(); }

// Names one of a lane's elements of a Fragment.
struct Slot {
  int strip;
  int tile;     // Of eight columns.
  int element;  // 0 to 3.

  PLAIT_DEVICE int line() const { return 2 * strip + element / 2; }
  PLAIT_DEVICE int column() const { return 8 * tile + 2 * place_in_quad() + element % 2; }
  // The slot of the next column, if this one's is even.
  PLAIT_DEVICE Slot next() const { return {strip, tile, element + 1}; }
  // Its place in a row of one bit for each of the strip's slots. Each byte of those is a 16 x 16
  // tile, in the order of `attention_slot`.
  PLAIT_DEVICE int bit() const { return 4 * tile + element; }
};

// For a Fragment that a product is about to overwrite.
struct Unset {};

// A warp's matrix of fp32 in registers, laid out as tensor cores lay out their accumulators.
template <int strips, int columns>
struct Fragment {
  float at[strips][columns / 8][4];

  PLAIT_DEVICE Fragment() : at{} {}
  PLAIT_DEVICE explicit Fragment(Unset /*tag*/) {}

  PLAIT_DEVICE float& operator[](Slot slot) { return at[slot.strip][slot.tile][slot.element]; }

  // The 16 columns from 16 * `across` in bf16. Two accumulators side by side are laid out just as a
  // left operand is, so a product's result can enter the next without leaving its registers.
  PLAIT_DEVICE Words as_operand(int strip, int across) const {
    const auto &left = at[strip][2 * across], &right = at[strip][2 * across + 1];
    return {{pack_bf16(left[0], left[1]), pack_bf16(left[2], left[3]),
             pack_bf16(right[0], right[1]), pack_bf16(right[2], right[3])}};
  }

  // Calls visit(element, slot) for each of this lane's elements.
  template <class Visit>
  PLAIT_DEVICE void for_each(Visit visit) {
    PLAIT_UNROLL
    for (int strip = 0; strip < strips; ++strip) {
      PLAIT_UNROLL
      for (int tile = 0; tile < columns / 8; ++tile) {
        PLAIT_UNROLL
        for (int e = 0; e < 4; ++e) visit(at[strip][tile][e], Slot{strip, tile, e});
      }
    }
  }
};

}  // namespace plait::cuda::own
