#include "core/fresh_weights.h"

#include <algorithm>
#include <array>

namespace plait {
namespace {

constexpr int block_columns = 128;
using Block = std::array<float, block_columns>;

#ifdef __x86_64__
[[gnu::target_clones("default", "avx2")]]
#endif
Block draw_block(const kernel::WeightDistribution& distribution, std::uint32_t row,
                 std::uint32_t block) {
  constexpr std::uint32_t quads = block_columns / 4;
  Block weights;
  draw_quads<quads>(distribution, row, block * quads, weights.data());
  return weights;
}

}  // namespace

void draw_on_host(const kernel::DrawWeights& k) {
  for (Index row = 0; row < k.out.rows; ++row) {
    for (Index column = 0; column < k.out.columns;) {
      const Index place = k.first_column + column;
      const Block weights = draw_block(k.distribution, k.first_row + row, place / block_columns);
      const Index skipped = place % block_columns;
      const Index count = std::min(block_columns - skipped, k.out.columns - column);
      const Tensor out = k.out.slice({{row, row + 1}, {column, column + count}});
      encode_floats(std::span(weights).subspan(skipped, count), out.type,
                    {out.data<std::byte>(), static_cast<std::size_t>(out.bytes())});
      column += count;
    }
  }
}

kernel::DrawWeights FreshWeights::kernel_for(const Parameter& parameter, const Region& region,
                                             const Tensor& out) const {
  return {{site_key(seed, parameter.name), parameter.mean, parameter.deviation, parameter.uniform},
          region.rows.begin,
          region.columns.begin,
          out};
}

void FreshWeights::operator()(const Parameter& parameter, const Region& region,
                              std::span<float> out) const {
  const Tensor matrix =
      Tensor::at(out.data(), DType::f32, region.rows.size(), region.columns.size());
  draw_on_host(kernel_for(parameter, region, matrix));
}

ParameterReader fresh_weights(std::uint64_t seed) { return FreshWeights{seed}; }

}  // namespace plait
