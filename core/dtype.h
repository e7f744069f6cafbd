#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/range.h"

namespace plait {

// Element types. f16 is only for weights that are read as they are stored, f64 only in the scalars
// that sum a whole step, and i64 for counts and the exact mode's sums. fp8 is e4m3, and nf4 has
// 4 bits, as core/nf4.h lays them out.
enum class DType : std::uint8_t { f32, bf16, fp8, f16, f64, i32, i64, nf4 };

// The type of activations in a run of that precision.
constexpr DType activation_type(DType precision) {
  return precision == DType::fp8 ? DType::bf16 : precision;
}

// Bytes per element. For nf4, per 32-bit word, which is the unit of its strides.
constexpr Index size_of(DType type) {
  if (type == DType::fp8) return 1;
  if (type == DType::f64 || type == DType::i64) return 8;
  return type == DType::bf16 || type == DType::f16 ? 2 : 4;
}

constexpr std::string_view name_of(DType type) {
  constexpr std::string_view names[] = {"fp32", "bf16",  "fp8",   "fp16",
                                        "fp64", "int32", "int64", "nf4"};
  return names[static_cast<int>(type)];
}

constexpr float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

// Rounds to the nearest, ties to even.
constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return is_nan ? (bits >> 16) | 0x40U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

// fp16's exponent has a bias that is 112 less than fp32's.
constexpr float f16_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t rest = bits & 0x7fffU;
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  const std::uint32_t rebias = rest >= 0x7c00U ? 224U << 23 : 112U << 23;
  return std::bit_cast<float>(sign | (rest < 0x400U ? subnormal : (rest << 13) + rebias));
}

constexpr std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000U;
  const std::uint32_t rest = bits & 0x7fffffffU;
  const auto magnitude = std::bit_cast<float>(rest);
  if (rest > 0x7f800000U) return sign | 0x7e00U;
  if (magnitude >= 65520) return sign | 0x7c00U;
  // Beside 0.5, an fp32's last place is an fp16 subnormal's, so the sum does the rounding.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<std::uint32_t>(magnitude + 0.5F) & 0x7ffU);
  return sign | ((rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13);
}

// e4m3 has no infinity, and one NaN of each sign. Its exponent's bias is 120 less than fp32's.
constexpr float largest_fp8 = 448;

constexpr float fp8_to_float(std::uint8_t bits) {
  const std::uint32_t rest = bits & 0x7fU;
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-9F);
  const std::uint32_t normal = rest == 0x7fU ? 0x7fc00000U : (rest << 20) + (120U << 23);
  return std::bit_cast<float>((bits & 0x80U) << 24 | (rest < 8 ? subnormal : normal));
}

// Rounds to the nearest, ties to even. What is too large becomes the largest.
constexpr std::uint8_t float_to_fp8(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 24) & 0x80U;
  const std::uint32_t rest =
      std::min(bits & 0x7fffffffU, std::bit_cast<std::uint32_t>(largest_fp8));
  const auto magnitude = std::bit_cast<float>(rest);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fU;
  if (magnitude < 0x1p-6F) return sign | (std::bit_cast<std::uint32_t>(magnitude + 0x1p14F) & 0xfU);
  return sign | ((rest - (120U << 23) + 0x7ffffU + ((rest >> 20) & 1U)) >> 20);
}

// Between floats and the bytes of as many fp32, bf16 or fp16 elements.
void encode_floats(std::span<const float> values, DType type, std::span<std::byte> out);
void decode_floats(std::span<const std::byte> bytes, DType type, std::span<float> out);

}  // namespace plait
