#pragma once

// The masks of core/random.h, with one Philox call in each lane.

#include "kernels/cpu/simd/vectors.h"

namespace plait::cpu {
namespace {

// Replaces the counters by their random bits. Even and odd lanes go through the rounds apart, each
// in the low half of a 64-bit integer, where a multiplication finds its operand with no shuffle.
[[gnu::always_inline]] inline void philox_lanes(std::uint64_t key, Words (&words)[4]) {
  Longs x[2][4];
  PLAIT_UNROLLED
  for (int i = 0; i < 4; ++i) {
    x[0][i] = Longs(words[i]);
    x[1][i] = Longs(words[i]) >> 32;
  }
  auto key_0 = static_cast<std::uint32_t>(key);
  auto key_1 = static_cast<std::uint32_t>(key >> 32);
  PLAIT_UNROLLED
  for (int round = 0; round < philox_rounds; ++round) {
    PLAIT_UNROLLED
    for (auto& half : x) {
      const Longs a = multiply_halves(half[0], Longs{} + philox_multiplier_0);
      const Longs b = multiply_halves(half[2], Longs{} + philox_multiplier_1);
      half[0] = (b >> 32) ^ (half[1] ^ key_0);
      half[1] = b;
      half[2] = (a >> 32) ^ (half[3] ^ key_1);
      half[3] = a;
    }
    key_0 += philox_key_step_0;
    key_1 += philox_key_step_1;
  }
  PLAIT_UNROLLED
  for (int i = 0; i < 4; ++i) words[i] = Words((x[0][i] & 0xffffffffU) | (x[1][i] << 32));
}

inline Words words_of(Index value) { return Words{} + static_cast<std::uint32_t>(value); }

// One site's mask in one step.
class Dropout {
 public:
  // The room that a row's bits need beyond the row's own length, in floats.
  static constexpr Index spare = 8 * lanes;

  explicit Dropout(const kernel::DropoutMask& mask)
      : active_(mask.probability > 0),
        threshold_(dropout_threshold(mask.probability)),
        scale_(1 / (1 - mask.probability)),
        key_(active_ ? mix(mask.site, mask.origin.data<std::int32_t>()[0]) : 0),
        first_sample_(active_ ? mask.origin.data<std::int32_t>()[1] : 0) {}

  explicit operator bool() const { return active_; }

  // What to multiply by, for lanes that hold 16 random bits each.
  Floats factors(Words bits) const { return Ints(bits) < threshold_ ? Floats{} : splat(scale_); }
  Floats factors(const std::uint16_t* bits) const {
    using Shorts = std::uint16_t __attribute__((vector_size(2 * lanes)));
    return factors(__builtin_convertvector(load<Shorts>(bits), Words));
  }

  // Draws a row of an activation into `scratch`, and returns its first column's bits.
  const std::uint16_t* draw_activation(const kernel::TokenCoordinates& coordinates, Index r,
                                       Index columns, float* scratch) const {
    const Index row = coordinates.first_row + r;
    const Index first_vec = coordinates.first_column / 8;
    const Index skipped = coordinates.first_column % 8;
    // In this order of calls, a transposition puts the bits in the order of the columns.
    const auto order = Words((lane_numbers() & 3) * int{lanes / 4} + (lane_numbers() >> 2));
    const Words position = words_of(coordinates.first_position + row % coordinates.sequence);
    const Words sample = words_of(first_sample_ + row / coordinates.sequence);
    for (Index vec = 0; 8 * vec < skipped + columns; vec += lanes) {
      Words x[4] = {order + words_of(first_vec + vec), position, sample, {}};
      philox_lanes(key_, x);
      Floats bits[4] = {Floats(x[0]), Floats(x[1]), Floats(x[2]), Floats(x[3])};
      transpose_quads(bits);
      std::memcpy(scratch + 4 * vec, bits, sizeof bits);
    }
    return reinterpret_cast<const std::uint16_t*>(scratch) + skipped;
  }

  // Draws one query's bits for all keys below `keys` into `scratch`.
  const std::uint16_t* draw_scores(Index sample, int head, Index query, Index keys,
                                   float* scratch) const {
    // Four lanes serve a tile: each has a pair of keys from both of its halves.
    const auto order = Words((lane_numbers() >> 2) * 32 + (lane_numbers() & 3));
    const int half = query % 16 / 8;
    for (Index tile = 0; 16 * tile < keys; tile += lanes / 4) {
      Words x[4] = {order + words_of(32 * tile + 4 * (query % 8)), words_of(query / 16),
                    words_of(first_sample_ + sample), words_of(head)};
      philox_lanes(key_, x);
      for (Index quad = 0; quad < lanes / 4; ++quad) {
        float* bits = scratch + 8 * (tile + quad);
        std::memcpy(bits, reinterpret_cast<const char*>(&x[half]) + 16 * quad, 16);
        std::memcpy(bits + 4, reinterpret_cast<const char*>(&x[half + 2]) + 16 * quad, 16);
      }
    }
    return reinterpret_cast<const std::uint16_t*>(scratch);
  }

  // Draws a tile of 16 queries by 16 keys. out[k / 2, q] gets the bits of an even key k in its low
  // half, and those of the next key in its high half.
  void draw_tile(Index sample, int head, Index query_tile, Index key_tile, Matrix out) const {
    constexpr Index run = std::min<Index>(lanes, 8);  // Lanes that go to adjacent queries.
    for (int first = 0; first < 32; first += lanes) {
      const Ints call = lane_numbers() + first;  // The query is call % 8, and the pair call / 8.
      Words x[4] = {Words((call & 7) * 4 + (call >> 3)) + words_of(32 * key_tile),
                    words_of(query_tile), words_of(first_sample_ + sample), words_of(head)};
      philox_lanes(key_, x);
      PLAIT_UNROLLED
      for (int word = 0; word < 4; ++word) {
        PLAIT_UNROLLED
        for (int lane = 0; lane < lanes; lane += run) {
          float* bits = out.row((first + lane) / 8 + word / 2 * 4) + first % 8 + word % 2 * 8;
          std::memcpy(bits, reinterpret_cast<const char*>(&x[word]) + 4 * lane, 4 * run);
        }
      }
    }
  }

  // The factors of key k, from what `draw_tile` left in row k / 2.
  Floats tile_factors(Matrix bits, Index key) const {
    const auto pair = load<Words>(bits.row(key >> 1));
    return factors((key & 1) == 0 ? pair & 0xffffU : pair >> 16);
  }

 private:
  bool active_;
  std::int32_t threshold_;
  float scale_;
  std::uint64_t key_;
  Index first_sample_;
};

}  // namespace
}  // namespace plait::cpu
