// Normal draws by the Box-Muller transform. The logarithm, sine and cosine are spelled out in
// plain arithmetic, so that vector bodies, scalar tails and every C library give the same bits.

#include <array>
#include <bit>
#include <cmath>
#include <future>
#include <vector>

#include "core/parameter.h"
#include "core/random.h"

namespace plait {
namespace {

// The logarithm of a uniform number in (0, 1].
inline float log_of_uniform(std::uint32_t random) {
  const float uniform = static_cast<float>(static_cast<int>(random >> 8) + 1) * 0x1p-24F;
  // uniform = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
  const int exponent = (std::bit_cast<int>(uniform) - 0x3f3504f3) >> 23;
  const auto mantissa = std::bit_cast<float>(std::bit_cast<int>(uniform) - exponent * (1 << 23));
  const float z = (mantissa - 1) / (mantissa + 1);
  const float z2 = z * z;
  const float atanh = z * (1 + z2 * (1.F / 3 + z2 * (1.F / 5 + z2 * (1.F / 7 + z2 / 9))));
  return 2 * atanh + static_cast<float>(exponent) * 0.69314718F;
}

inline void normal_pair(std::uint32_t for_radius, std::uint32_t for_angle, float* out) {
  const float radius = std::sqrt(-2 * log_of_uniform(for_radius));
  // A quarter of the angle is small enough for short series; it is then doubled twice.
  const float x = static_cast<float>(static_cast<int>(for_angle)) * (0.78539816F * 0x1p-31F);
  const float x2 = x * x;
  const float sine = x * (1 + x2 * (-1.F / 6 + x2 * (1.F / 120 + x2 * (-1.F / 5040))));
  const float cosine = 1 + x2 * (-.5F + x2 * (1.F / 24 + x2 * (-1.F / 720 + x2 * (1.F / 40320))));
  const float half_sine = 2 * sine * cosine;
  const float half_cosine = 1 - 2 * sine * sine;
  out[0] = radius * (1 - 2 * half_sine * half_sine);
  out[1] = radius * (2 * half_sine * half_cosine);
}

constexpr int block_columns = 128;
using Block = std::array<float, block_columns>;

// One Philox call gives four adjacent columns of a row.
#ifdef __x86_64__
[[gnu::target_clones("default", "avx2")]]
#endif
void draw_block(std::uint64_t key, std::uint32_t row, std::uint32_t block, float* out) {
  constexpr std::uint32_t calls = block_columns / 4;
  for (std::size_t call = 0; call < calls; ++call) {
    const RandomBits bits =
        philox(key, {{block * calls + static_cast<std::uint32_t>(call), row, 0, 0}});
    normal_pair(bits.word[0], bits.word[1], out + 4 * call);
    normal_pair(bits.word[2], bits.word[3], out + 4 * call + 2);
  }
}

void draw_uniform_block(std::uint64_t key, std::uint32_t row, std::uint32_t block, float* out) {
  constexpr std::uint32_t calls = block_columns / 4;
  for (std::uint32_t call = 0; call < calls; ++call) {
    for (const std::uint32_t word : philox(key, {{block * calls + call, row, 0, 0}}).word) {
      *out++ = static_cast<float>(static_cast<int>(word)) * 0x1p-31F;
    }
  }
}

void draw_region(std::uint64_t key, const Parameter& parameter, Region region, float* out) {
  Block draws;
  for (Index row = region.rows.begin; row < region.rows.end; ++row) {
    for (Index column = region.columns.begin; column < region.columns.end;) {
      const Index block = column / block_columns;
      (parameter.uniform ? draw_uniform_block : draw_block)(key, row, block, draws.data());
      const Index end = std::min(region.columns.end, (block + 1) * block_columns);
      for (; column < end; ++column) {
        *out++ = parameter.mean + parameter.deviation * draws[column - block * block_columns];
      }
    }
  }
}

}  // namespace

ParameterReader fresh_weights(std::uint64_t seed, int threads) {
  return [=](const Parameter& parameter, const Region& region, std::span<float> out) {
    if (parameter.deviation == 0) {
      std::fill(out.begin(), out.end(), parameter.mean);
      return;
    }
    constexpr Index worth_a_thread = 1 << 17;
    const Index parts = std::clamp<Index>(region.size() / worth_a_thread, 1, threads);
    const auto draw_part = [&](Index part) {
      const Range rows = deal(region.rows.size(), parts, part);
      draw_region(site_key(seed, parameter.name), parameter,
                  {rows.shifted(region.rows.begin), region.columns},
                  out.data() + rows.begin * region.columns.size());
    };
    std::vector<std::future<void>> others;
    for (Index part = 1; part < parts; ++part) {
      others.push_back(std::async(std::launch::async, draw_part, part));
    }
    draw_part(0);
    for (std::future<void>& other : others) other.get();
  };
}

}  // namespace plait
