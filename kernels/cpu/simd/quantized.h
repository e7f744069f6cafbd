#pragma once

// A product's operands in nf4 or fp8. They are widened a cache block at a time, as they are packed.

#include "kernels/cpu/simd/staging.h"

namespace plait::cpu {
namespace {

using Bytes = std::uint8_t __attribute__((vector_size(lanes)));

// As fp8_to_float.
inline Floats load_fp8(const std::uint8_t* x) {
  const Ints bits = __builtin_convertvector(load<Bytes>(x), Ints);
  const Ints rest = bits & 0x7f;
  const Ints subnormal = Ints(__builtin_convertvector(rest, Floats) * 0x1p-9F);
  const Ints normal = rest == 0x7f ? Ints{} + 0x7fc00000 : (rest << 20) + (120 << 23);
  return Floats(Words(bits & 0x80) << 24 | Words(rest < 8 ? subnormal : normal));
}

// These two widen the `columns` of a row, which start at a multiple of 64, in whole vectors.
inline void widen_fp8(const kernel::Fp8Matrix& x, Index r, Range columns, float* out) {
  for (Index c = columns.begin; c < columns.end; c += lanes, out += lanes) {
    store(out, load_fp8(x.values.row<std::uint8_t>(r) + c) * x.scale(r, c));
  }
}

[[gnu::noinline]] void widen_nf4(const Tensor& x, Index r, Range columns, float* out) {
  const std::uint32_t* words = x.row<std::uint32_t>(r);
  const std::uint32_t* codes = words + columns.begin / nf4::codes_per_word;
  const std::uint32_t* scales = words + nf4::code_words(x.columns) + columns.begin / nf4::run_size;
  const auto in_first_run = static_cast<std::int32_t>(nf4::Row(words, x.columns).end_of_run(0));
  const Ints lane = lane_numbers();
  const auto shifts = Words(lane % 8 * 4);
  // Of the next 64 columns, which may lie in two runs.
  const auto widen = [&](int c, Floats scale) {
    Words own = Words{} + (codes[c / 8] >> (c % 8 * 4));
    if constexpr (lanes > 8) own = lane < 8 ? own : Words{} + codes[c / 8 + 1];
    store(out + c, look_up(nf4::levels.data(), Longs(own >> shifts)) * scale);
  };
  for (Index left = columns.size(); left > 0; left -= 64, out += 64, codes += 8, ++scales) {
    const Floats scale = splat(std::bit_cast<float>(scales[0]));
    if (left >= 64 && in_first_run == 64) {
      __builtin_prefetch(codes + 256);
      PLAIT_UNROLLED
      for (int c = 0; c < 64; c += lanes) widen(c, scale);
      continue;
    }
    for (int c = 0; c < std::min<Index>(left, 64); c += lanes) {
      widen(c, lane + c < in_first_run ? scale : splat(std::bit_cast<float>(scales[1])));
    }
  }
}

// A region of an operand that tiles can take: the region itself, unless it is quantized. Then it is
// a copy in the worker's scratch, of that `type`.
inline Tensor widened(const kernel::Fp8Matrix& x, const Region& region, DType type,
                      Worker& worker) {
  const Tensor& values = x.values;
  if (values.type != DType::nf4 && values.type != DType::fp8) return values.slice(region);
  const Range columns = {region.columns.begin / 64 * 64, region.columns.end};
  const Index rows = region.rows.size();
  const Index stride = round_up(columns.size(), 2 * cache_line);
  const Tensor copy =
      Tensor::at(worker.take(rows * stride * size_of(type) / 4), type, rows, stride);
  float* staging = Worker(worker).take(stride);
  for (Index r = 0; r < rows; ++r) {
    float* row = type == DType::f32 ? copy.row<float>(r) : staging;
    values.type == DType::nf4 ? widen_nf4(values, region.rows.begin + r, columns, row)
                              : widen_fp8(x, region.rows.begin + r, columns, row);
    if (type == DType::bf16) round_row(row, copy.row<std::uint16_t>(r), columns.size());
  }
  return copy.slice_columns(region.columns.shifted(-columns.begin));
}

}  // namespace
}  // namespace plait::cpu
