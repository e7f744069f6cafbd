#pragma once

// Quantizing to fp8, in tiles of 128 x 128.

#include "kernels/cpu/simd/activations.h"
#include "kernels/cpu/simd/quantized.h"

namespace plait::cpu {
namespace {

using kernel::fp8_block;

inline Floats magnitude_of(Floats x) { return Floats(Words(x) & 0x7fffffffU); }

// As float_to_fp8. Adding a power of two that is 2^20 times as large leaves three bits of fraction.
inline Bytes to_fp8(Floats x) {
  const Floats magnitude = minimum(splat(largest_fp8), magnitude_of(x));
  const Floats power = maximum(Floats(Words(magnitude) & 0x7f800000U), splat(0x1p-6F));
  const Floats rounded = magnitude + power * 0x1p20F - power * 0x1p20F;
  const Words subnormal = Words(rounded + 0x1p14F) & 0xfU;
  const Words rest = rounded < 0x1p-6F ? subnormal : (Words(rounded) >> 20) - (120U << 3);
  const auto is_nan = Ints(magnitude_of(x)) > 0x7f800000;
  return __builtin_convertvector(is_nan ? Words{} + 0x7fU : (Words(x) >> 24 & 0x80U) | rest, Bytes);
}

inline float largest_in(Matrix tile, Range rows) {
  Floats largest = {};
  for (Index r = rows.begin; r < rows.end; ++r) {
    for (Index c = 0; c < fp8_block; c += lanes) {
      largest = maximum(magnitude_of(load(tile.row(r) + c)), largest);
    }
  }
  return largest_lane(largest);
}

// Quantizes the tile's rows into that `place` of `out`. If that has no scales, they go to `wide`.
void quantize_rows(Matrix tile, const kernel::Fp8Matrix& out, const Region& place, Matrix wide) {
  const float of_block = out.has_blocks ? largest_in(tile, {0, place.rows.size()}) : 0;
  for (Index r = 0; r < place.rows.size(); ++r) {
    const float scale = kernel::fp8_scale(out.has_blocks ? of_block : largest_in(tile, {r, r + 1}));
    const float inverse = 1 / scale;
    std::uint8_t bytes[fp8_block];
    for (Index c = 0; c < fp8_block; c += lanes) {
      const Bytes quantized = to_fp8(load(tile.row(r) + c) * inverse);
      std::memcpy(bytes + c, &quantized, sizeof quantized);
      if (!out.scales) store(wide.row(r) + c, load_fp8(bytes + c) * scale);
    }
    if (!out.scales) continue;
    const Index row = place.rows.begin + r;
    std::memcpy(out.values.row<std::uint8_t>(row) + place.columns.begin, bytes, sizeof bytes);
    out.scale(row, place.columns.begin) = scale;
  }
}

// fill(region, tile, worker) puts a region of what is to be quantized into a tile of floats.
void quantize(const auto& k, const Context& context, const auto& fill) {
  constexpr Index stride = fp8_block + cache_line;
  const Index across = k.columns() / fp8_block;
  for_rows(context.team, k.leaf_count() * across, 8192, [&](Index index, Worker worker) {
    const Range block = {0, fp8_block};
    const Index leaf = index / across;
    const Region region = {k.rows_of(leaf), block.shifted(index % across * fp8_block)};
    const Index rows = region.rows.size();
    if (rows == 0) return;
    const Matrix tile = take_matrix(worker, fp8_block, stride);
    const Matrix other = take_matrix(worker, fp8_block, stride);
    fill(region, tile, worker);
    if (k.across.values) {
      quantize_rows(tile, k.across, region, other);
      if (!k.across.scales) round_into(k.across.values.slice(region), other);
    }
    if (!k.down.values) return;
    std::fill_n(tile.row(rows), (fp8_block - rows) * stride, 0.0F);
    transpose(tile, other, fp8_block, fp8_block);
    quantize_rows(other, k.down, {region.columns, block.shifted(leaf * fp8_block)}, other);
    if (k.down.scales) return;
    transpose(other, tile, fp8_block, fp8_block);
    round_into(k.down.values.slice(region), tile);
  });
}

void quantize_x(const auto& k, const Context& context) {
  quantize(k, context, [&](const Region& region, Matrix tile, const Worker&) {
    copy_padded(k.x.slice(region), tile);
  });
}

void run(const kernel::Quantize& k, const Context& context) { quantize_x(k, context); }
void run(const kernel::QuantizeRouted& k, const Context& context) { quantize_x(k, context); }

// The fused kernels below round to bf16 before they quantize, as the unfused activation does.
inline void round_to_bf16(float* row) {
  std::uint16_t bits[fp8_block];
  round_row(row, bits, fp8_block);
  for (Index c = 0; c < fp8_block; c += lanes) store(row + c, load_bf16(bits + c));
}

void run(const kernel::ActivateQuantize& k, const Context& context) {
  quantize(k, context, [&](const Region& region, Matrix tile, const Worker& worker) {
    for (Index r = 0; r < region.rows.size(); ++r) {
      Staging rows(worker);
      activate(k.function, read_halves(rows, k.x, k.gated, region.rows.begin + r, region.columns),
               tile.row(r), fp8_block);
      round_to_bf16(tile.row(r));
    }
  });
}

void run(const kernel::ActivateBackwardQuantize& k, const Context& context) {
  quantize(k, context, [&](const Region& region, Matrix tile, const Worker& worker) {
    const bool is_of_values = region.columns.begin >= k.out_gradient.columns;
    const Range columns = region.columns.shifted(is_of_values ? -k.out_gradient.columns : 0);
    float unwanted[fp8_block];
    for (Index r = 0; r < region.rows.size(); ++r) {
      Staging rows(worker);
      const Index row = region.rows.begin + r;
      const Halves<const float> x = read_halves(rows, k.x, k.gated, row, columns);
      activate_backward(k.function, x, rows.read(k.out_gradient, row, columns),
                        is_of_values ? Halves<float>{unwanted, tile.row(r)}
                                     : Halves<float>{tile.row(r), unwanted},
                        fp8_block);
      round_to_bf16(tile.row(r));
    }
  });
}

}  // namespace
}  // namespace plait::cpu
