// For any processor: the compiler maps these vectors to SSE2, NEON or scalars.

#include "kernels/cpu/simd/prelude.h"

namespace plait::cpu {
namespace {

constexpr Index lanes = 4;
constexpr int tile_vectors = 2;
using Floats = float __attribute__((vector_size(16)));
using Longs = std::uint64_t __attribute__((vector_size(16)));

Floats splat(float x) { return Floats{x, x, x, x}; }
Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
Floats high_bf16(Longs x) { return Floats(x & 0xffff0000ffff0000U); }
// What AVX512-BF16 does in one instruction, for tests.
Floats multiply_add_pairs(Floats a, Floats b, Floats c) {
  c = multiply_add(high_bf16(Longs(a)), high_bf16(Longs(b)), c);
  return multiply_add(high_bf16(Longs(a) << 16), high_bf16(Longs(b) << 16), c);
}
Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
Floats square_root(Floats x) {
  return Floats{std::sqrt(x[0]), std::sqrt(x[1]), std::sqrt(x[2]), std::sqrt(x[3])};
}
Floats zip_low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
Floats zip_high(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }
Longs multiply_halves(Longs a, Longs b) { return (a & 0xffffffffU) * (b & 0xffffffffU); }
Floats load_quads(const float* x, Index /*stride*/) { return Floats{x[0], x[1], x[2], x[3]}; }
Floats load_16_bits(const void* x, float (&widen)(std::uint16_t)) {
  std::uint16_t bits[lanes];
  std::memcpy(bits, x, sizeof bits);
  return Floats{widen(bits[0]), widen(bits[1]), widen(bits[2]), widen(bits[3])};
}
Floats load_bf16(const void* x) { return load_16_bits(x, bf16_to_float); }
Floats load_f16(const void* x) { return load_16_bits(x, f16_to_float); }
Floats look_up(const float* table, Longs indices) {
  const auto at = [=](int lane) { return table[indices[lane / 2] >> (lane % 2 * 32) & 15U]; };
  return Floats{at(0), at(1), at(2), at(3)};
}
constexpr float roundable = 0x1p63F;
void round_to_longs(Floats x, Longs (&halves)[2]) {
  for (int lane = 0; lane < lanes; ++lane) halves[lane / 2][lane % 2] = std::llrint(x[lane]);
}
Floats load_longs(const std::int64_t* x) {
  const auto at = [x](int lane) { return static_cast<float>(x[lane]); };
  return Floats{at(0), at(1), at(2), at(3)};
}
bool any_sign_bit(Floats x) {
  return std::signbit(x[0]) || std::signbit(x[1]) || std::signbit(x[2]) || std::signbit(x[3]);
}
Floats load_first(const float* x, Index count) {
  return Floats{x[0], count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, 0};
}
void store_first(float* out, Floats x, Index count) {
  out[0] = x[0];
  if (count > 1) out[1] = x[1];
  if (count > 2) out[2] = x[2];
}

}  // namespace
}  // namespace plait::cpu

#include "kernels/cpu/simd/kernels.h"

void plait::cpu::launch_portable(const Kernel& kernel, const Context& context) {
  launch(kernel, context);
}
