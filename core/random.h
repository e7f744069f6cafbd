#pragma once

// Randomness is a function of a key and of global coordinates, never a state. Any rank on any
// device can therefore draw exactly its own part of a weight or a dropout mask. Users' loss curves
// depend on every bit of this file.

#include <cstdint>
#include <string_view>

#include "core/portable.h"

namespace plait {

// Hashes `value` into `key`, with SplitMix64's finaliser. Adding seeds instead would collide.
PLAIT_PORTABLE std::uint64_t mix(std::uint64_t key, std::uint64_t value) {
  std::uint64_t x = key * 0xd1342543de82ef95ULL + (value + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// The key of one place that draws numbers, such as a parameter or a dropout module.
inline std::uint64_t site_key(std::uint64_t seed, std::string_view path) {
  std::uint64_t key = mix(0, seed);
  for (const char letter : path) key = mix(key, static_cast<unsigned char>(letter));
  return key;
}

// 128 bits: a Philox counter going in, and random bits coming out.
struct RandomBits {
  std::uint32_t word[4];

  PLAIT_PORTABLE std::uint32_t half_word(int slot) const {
    return (word[slot / 2] >> (16 * (slot % 2))) & 0xffffU;
  }
};

// Seven rounds are the fewest that pass BigCrush (Salmon et al., 2011).
constexpr int philox_rounds = 7;
constexpr std::uint32_t philox_multiplier_0 = 0xd2511f53U;
constexpr std::uint32_t philox_multiplier_1 = 0xcd9e8d57U;
constexpr std::uint32_t philox_key_step_0 = 0x9e3779b9U;
constexpr std::uint32_t philox_key_step_1 = 0xbb67ae85U;

// Philox4x32.
PLAIT_PORTABLE RandomBits philox(std::uint64_t key, RandomBits x) {
  auto key_0 = static_cast<std::uint32_t>(key);
  auto key_1 = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < philox_rounds; ++round) {
    const std::uint64_t a = std::uint64_t{philox_multiplier_0} * x.word[0];
    const std::uint64_t b = std::uint64_t{philox_multiplier_1} * x.word[2];
    x = {{static_cast<std::uint32_t>(b >> 32) ^ x.word[1] ^ key_0, static_cast<std::uint32_t>(b),
          static_cast<std::uint32_t>(a >> 32) ^ x.word[3] ^ key_1, static_cast<std::uint32_t>(a)}};
    key_0 += philox_key_step_0;
    key_1 += philox_key_step_1;
  }
  return x;
}

// Dropout gives each element 16 bits, and keeps it if they are at least this threshold.
PLAIT_PORTABLE std::uint32_t dropout_threshold(float probability) {
  return static_cast<std::uint32_t>(probability * 131072.0F + 1.0F) / 2;
}

// In an activation, one call serves the eight adjacent columns of `vec`, as slots 0 to 7.
// `key` is mix(site, step), and `sample` the position in the step's global batch.
PLAIT_PORTABLE RandomBits activation_bits(std::uint64_t key, std::uint32_t sample,
                                          std::uint32_t position, std::uint32_t vec) {
  return philox(key, {{vec, position, sample, 0}});
}

// In attention, 32 calls serve a tile of 16 queries by 16 keys. Each gives the eight scores that
// one lane of a tensor core's accumulator holds; a CPU makes the same calls as SIMD lanes.
PLAIT_PORTABLE RandomBits attention_bits(std::uint64_t key, std::uint32_t sample,
                                         std::uint32_t head, std::uint32_t query_tile,
                                         std::uint32_t key_tile, std::uint32_t lane) {
  return philox(key, {{key_tile * 32 + lane, query_tile, sample, head}});
}

PLAIT_PORTABLE int attention_lane(int query, int key) { return 4 * (query % 8) + (key % 8) / 2; }

PLAIT_PORTABLE int attention_slot(int query, int key) {
  return key % 2 + 2 * ((query % 16) / 8) + 4 * ((key % 16) / 8);
}

}  // namespace plait
