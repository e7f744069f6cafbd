#pragma once

// Attention's masks and dropout's, on the scores that a warp holds in its registers. `Tiles` gives
// their shape: `strips` of 16 rows, by `step` columns.

#include "kernels/cuda/own/attention/softmax_options.h"
#include "kernels/cuda/own/fragment.h"

namespace plait::cuda::own {

// One bit for each of a lane's scores in a step, with a byte for each 16 x 16 tile.
template <class Tiles>
struct ScoreBits {
  static constexpr int tiles = Tiles::step / 16, words = (tiles + 3) / 4;
  std::uint32_t at[Tiles::strips][words] = {};

  // From byte_of(strip, tile).
  template <class ByteOf>
  PLAIT_DEVICE static ScoreBits of_tiles(ByteOf byte_of) {
    ScoreBits bits;
    PLAIT_UNROLL
    for (int i = 0; i < Tiles::strips * tiles; ++i) {
      bits.at[i / tiles][i % tiles / 4] |= byte_of(i / tiles, i % tiles) << (i % tiles % 4 * 8);
    }
    return bits;
  }
  PLAIT_DEVICE static ScoreBits all() {
    return of_tiles([](int, int) { return 0xffU; });
  }

  // For scores whose rows are keys. of_lane(lane) gives what that lane has of the same tiles where
  // rows are queries. This lane's bits lie in two of them: one for its even queries, and one for
  // its odd.
  template <class OfLane>
  PLAIT_DEVICE static ScoreBits transposed(OfLane of_lane) {
    ScoreBits bits;
    PLAIT_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const ScoreBits held = of_lane(attention_lane(2 * place_in_quad() + odd, quad_index()));
      PLAIT_UNROLL
      for (int i = 0; i < Tiles::strips * words; ++i) {
        const std::uint32_t own = held.at[i / words][i % words] >> (quad_index() & 1);
        // In each byte, the bit for the later queries and that for the later keys change places.
        bits.at[i / words][i % words] |=
            ((own & 0x41414141U) | (own & 0x04040404U) << 2 | (own & 0x10101010U) >> 2) << odd;
      }
    }
    return bits;
  }

  PLAIT_DEVICE bool operator[](Slot slot) const {
    return (at[slot.strip][slot.bit() / 32] >> slot.bit() % 32 & 1U) != 0;
  }
  // Zeroes the values whose bits are not set.
  PLAIT_DEVICE void clear_others(typename Tiles::Scores& values) const {
    values.for_each([&](float& value, Slot slot) { value = (*this)[slot] ? value : 0; });
  }
};

// Hides what the explicit mask hides, asking hides(row, column) about the warp's scores.
// The loop stays rolled: this path is seldom taken, and must not cost the others registers.
template <class Tiles, class Hides>
PLAIT_DEVICE void apply_mask(typename Tiles::Scores& scores, Hides hides) {
  static_assert(ScoreBits<Tiles>::words == 1);
  ScoreBits<Tiles> hidden;
  PLAIT_UNROLL
  for (int strip = 0; strip < Tiles::strips; ++strip) {
    PLAIT_ROLLED
    for (int bit = 0; bit < Tiles::step / 2; ++bit) {
      const Slot slot = {strip, bit >> 2, bit & 3};
      hidden.at[strip][0] |= hides(row_of_line(slot.line()), slot.column()) ? 1U << bit : 0;
    }
  }
  scores.for_each([&](float& score, Slot slot) { score = hidden[slot] ? -infinity : score; });
}

// Hides the scores outside span_of(line) in each of the lane's lines. Column 0 stands for `first`.
template <class Tiles, class SpanOf>
PLAIT_DEVICE void hide_outside(typename Tiles::Scores& scores, int first, SpanOf span_of) {
  // A bit for each of the lane's columns before `token`. It has two of every eight.
  const auto columns_before = [&](int token) {
    const int from_own = larger(token - first - 2 * place_in_quad(), 0);
    const int count = from_own / 8 * 2 + smaller(from_own % 8, 2);
    return count >= 32 ? ~0U : (1U << count) - 1;
  };
  static_assert(Tiles::step <= 128);
  PLAIT_UNROLL
  for (int line = 0; line < 2 * Tiles::strips; ++line) {
    const Span span = span_of(line);
    const std::uint32_t seen = columns_before(span.end) & ~columns_before(span.begin);
    scores.for_each([&](float& score, Slot slot) {
      if (slot.line() != line) return;
      score = (seen >> (2 * slot.tile + slot.element % 2) & 1U) != 0 ? score : -infinity;
    });
  }
}

}  // namespace plait::cuda::own
