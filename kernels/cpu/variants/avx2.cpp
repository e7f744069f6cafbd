#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/simd/prelude.h"

PLAIT_OPEN_TARGET("avx2,fma,f16c")

namespace plait::cpu {
namespace {

constexpr Index lanes = 8;
constexpr int tile_vectors = 2;
using Floats = float __attribute__((vector_size(32)));
using Longs = std::uint64_t __attribute__((vector_size(32)));

__m256i first_lanes(Index count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

Floats splat(float x) { return _mm256_set1_ps(x); }
Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
Floats high_bf16(Longs x) { return Floats(x & 0xffff0000ffff0000U); }
// What AVX512-BF16 does in one instruction, for tests.
Floats multiply_add_pairs(Floats a, Floats b, Floats c) {
  c = multiply_add(high_bf16(Longs(a)), high_bf16(Longs(b)), c);
  return multiply_add(high_bf16(Longs(a) << 16), high_bf16(Longs(b) << 16), c);
}
Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
Longs multiply_halves(Longs a, Longs b) { return Longs(_mm256_mul_epu32(__m256i(a), __m256i(b))); }
Floats load_quads(const float* x, Index stride) { return _mm256_loadu2_m128(x + stride, x); }
Floats load_bf16(const void* x) {
  const __m128i bits = _mm_loadu_si128(static_cast<const __m128i*>(x));
  return Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}
Floats load_f16(const void* x) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(x)));
}
Floats look_up(const float* table, Longs indices) {
  const auto among = [=](const float* eight) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(eight), __m256i(indices));
  };
  return _mm256_blendv_ps(among(table), among(table + 8), Floats(indices << 28));
}
constexpr float roundable = 0x1p51F;
void round_to_longs(Floats x, Longs (&halves)[2]) {
  // Adding this rounds to an integer, and leaves it in the lowest bits.
  const __m256d rounder = _mm256_set1_pd(0x1.8p52);
  halves[0] = Longs(_mm256_cvtps_pd(_mm256_castps256_ps128(x)) + rounder) - Longs(rounder);
  halves[1] = Longs(_mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)) + rounder) - Longs(rounder);
}
Floats load_longs(const std::int64_t* x) {
  const auto at = [x](int lane) { return static_cast<float>(x[lane]); };
  return Floats{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}
bool any_sign_bit(Floats x) { return _mm256_movemask_ps(x) != 0; }
Floats load_first(const float* x, Index count) { return _mm256_maskload_ps(x, first_lanes(count)); }
void store_first(float* out, Floats x, Index count) {
  _mm256_maskstore_ps(out, first_lanes(count), x);
}

}  // namespace
}  // namespace plait::cpu

#include "kernels/cpu/simd/kernels.h"

PLAIT_CLOSE_TARGET

void plait::cpu::launch_avx2(const Kernel& kernel, const Context& context) {
  launch(kernel, context);
}

#endif
