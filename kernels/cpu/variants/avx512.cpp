#ifdef __x86_64__

// GCC 12 warns about the undefined operands inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/cpu/simd/prelude.h"

PLAIT_OPEN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,fma")

namespace plait::cpu {
namespace {

constexpr Index lanes = 16;
constexpr int tile_vectors = 4;
using Floats = float __attribute__((vector_size(64)));
using Longs = std::uint64_t __attribute__((vector_size(64)));

__mmask16 first_lanes(Index count) { return (1U << count) - 1; }

Floats splat(float x) { return _mm512_set1_ps(x); }
Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
// In assembly, so that the compiler uses AVX512-BF16 nowhere else. Not every chip here has it.
Floats multiply_add_pairs(Floats a, Floats b, Floats c) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
}
Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
Floats zip_low(Floats a, Floats b) { return _mm512_unpacklo_ps(a, b); }
Floats zip_high(Floats a, Floats b) { return _mm512_unpackhi_ps(a, b); }
Longs multiply_halves(Longs a, Longs b) { return Longs(_mm512_mul_epu32(__m512i(a), __m512i(b))); }
Floats load_quads(const float* x, Index stride) {
  const __m512 low = _mm512_castps256_ps512(_mm256_loadu2_m128(x + stride, x));
  return _mm512_insertf32x8(low, _mm256_loadu2_m128(x + 3 * stride, x + 2 * stride), 1);
}
Floats load_bf16(const void* x) {
  return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(x)), 16));
}
Floats load_f16(const void* x) { return _mm512_cvtph_ps(_mm256_loadu_epi16(x)); }
Floats look_up(const float* table, Longs indices) {
  return _mm512_permutexvar_ps(__m512i(indices), _mm512_loadu_ps(table));
}
constexpr float roundable = 0x1p63F;
void round_to_longs(Floats x, Longs (&halves)[2]) {
  halves[0] = Longs(_mm512_cvtps_epi64(_mm512_castps512_ps256(x)));
  halves[1] = Longs(_mm512_cvtps_epi64(_mm512_extractf32x8_ps(x, 1)));
}
Floats load_longs(const std::int64_t* x) {
  const __m512 low = _mm512_castps256_ps512(_mm512_cvtepi64_ps(_mm512_loadu_si512(x)));
  return _mm512_insertf32x8(low, _mm512_cvtepi64_ps(_mm512_loadu_si512(x + 8)), 1);
}
bool any_sign_bit(Floats x) { return _mm512_movepi32_mask(__m512i(x)) != 0; }
Floats load_first(const float* x, Index count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), x);
}
void store_first(float* out, Floats x, Index count) {
  _mm512_mask_storeu_ps(out, first_lanes(count), x);
}

}  // namespace
}  // namespace plait::cpu

#include "kernels/cpu/simd/kernels.h"

PLAIT_CLOSE_TARGET

void plait::cpu::launch_avx512(const Kernel& kernel, const Context& context) {
  launch(kernel, context);
}

#endif
