#pragma once

// Everything that a kernel asks of the hardware. nvcc gets the PTX below. Any other compiler gets
// declarations alone, which the tests' emulator defines, so that the same kernels run on a CPU.

#include <cstddef>
#include <cstdint>

#include "core/range.h"

#ifdef __CUDACC__
#define PLAIT_DEVICE __device__ __forceinline__
#define PLAIT_LAMBDA __device__
#define PLAIT_PRIMITIVE PLAIT_DEVICE
#define PLAIT_UNROLL _Pragma("unroll")
#define PLAIT_ROLLED _Pragma("unroll 1")
#else
#define PLAIT_DEVICE inline
#define PLAIT_LAMBDA
#define PLAIT_PRIMITIVE
#define PLAIT_UNROLL
#define PLAIT_ROLLED
#endif

namespace plait::cuda {

constexpr int warp_size = 32;

// The widest access to memory, and what one lane holds of four 8 x 8 matrices of bf16.
struct alignas(16) Words {
  std::uint32_t at[4];
};

// One store to global memory. nvcc splits a plain assignment that has a narrow one beside it.
PLAIT_DEVICE void store_words(void* to, const Words& words) {
#ifdef __CUDACC__
  __stwb(static_cast<uint4*>(to), make_uint4(words.at[0], words.at[1], words.at[2], words.at[3]));
#else
  *static_cast<Words*>(to) = words;
#endif
}

PLAIT_DEVICE int count_bits(std::uint32_t bits) {
#ifdef __CUDACC__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// Grids and blocks have one dimension.
PLAIT_PRIMITIVE int thread_index();
PLAIT_PRIMITIVE int thread_count();
PLAIT_PRIMITIVE Index block_index();
PLAIT_PRIMITIVE Index block_count();
// The block's dynamic shared memory, aligned to 1,024 bytes.
PLAIT_PRIMITIVE std::byte* shared_memory();
// What instructions call a place in it.
PLAIT_PRIMITIVE std::uint32_t shared_address(const void* pointer);

// Every thread of the block must arrive.
PLAIT_PRIMITIVE void sync_block();

// Every lane of the warp must call these five together.
PLAIT_PRIMITIVE void sync_warp();
PLAIT_PRIMITIVE std::uint32_t shuffle_word(std::uint32_t value, int from_lane);
// Bit i is the vote of lane i.
PLAIT_PRIMITIVE std::uint32_t ballot(bool vote);
// ldmatrix.x4: lanes 8i to 8i + 7 give the rows, in shared memory, of matrix i.
PLAIT_PRIMITIVE Words load_matrices(const std::byte* row, bool transposed);
// mma.m16n8k16: sum += a b, for bf16 operands.
PLAIT_PRIMITIVE void mma(float (&sum)[4], const Words& a, std::uint32_t b0, std::uint32_t b1);

// cp.async: starts copying 16 aligned bytes, or zeros without reading if not `valid`.
PLAIT_PRIMITIVE void copy_async(std::byte* shared, const void* global, bool valid);
// Waits for this thread's copies. Other threads see them after the next barrier.
PLAIT_PRIMITIVE void wait_for_copies();

// In global or shared memory. Integers add up to the same in any order.
PLAIT_PRIMITIVE void add_atomically(std::int64_t* sum, std::int64_t term);
// Returns the sum as it was before.
PLAIT_PRIMITIVE std::int32_t add_atomically(std::int32_t* sum, std::int32_t term);

// Within 2 ulp, and zero in place of subnormal results.
PLAIT_PRIMITIVE float fast_exp2(float x);
PLAIT_PRIMITIVE float fast_reciprocal(float x);
// Rounds to the nearest, ties to even.
PLAIT_PRIMITIVE std::uint32_t pack_bf16(float low, float high);
// The same to e4m3, where what is too large becomes the largest. From sm_89 on.
PLAIT_PRIMITIVE std::uint16_t pack_fp8(float low, float high);

#ifdef __CUDACC__

PLAIT_DEVICE int thread_index() { return threadIdx.x; }
PLAIT_DEVICE int thread_count() { return blockDim.x; }
PLAIT_DEVICE Index block_index() { return blockIdx.x; }
PLAIT_DEVICE Index block_count() { return gridDim.x; }

PLAIT_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte memory[];
  return memory;
}

PLAIT_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

PLAIT_DEVICE void sync_block() { __syncthreads(); }
PLAIT_DEVICE void sync_warp() { __syncwarp(); }

PLAIT_DEVICE std::uint32_t shuffle_word(std::uint32_t value, int from_lane) {
  return __shfl_sync(~0U, value, from_lane);
}

PLAIT_DEVICE std::uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }

PLAIT_DEVICE Words load_matrices(const std::byte* row, bool transposed) {
  Words m;
  if (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3])
                 : "r"(shared_address(row)));
  }
  return m;
}

PLAIT_DEVICE void mma(float (&sum)[4], const Words& a, std::uint32_t b0, std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));
}

PLAIT_DEVICE void copy_async(std::byte* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0));
}

PLAIT_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

PLAIT_DEVICE void add_atomically(std::int64_t* sum, std::int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
}

PLAIT_DEVICE std::int32_t add_atomically(std::int32_t* sum, std::int32_t term) {
  return atomicAdd(sum, term);
}

PLAIT_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

PLAIT_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

PLAIT_DEVICE std::uint32_t pack_bf16(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

PLAIT_DEVICE std::uint16_t pack_fp8(float low, float high) {
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

#endif

}  // namespace plait::cuda
