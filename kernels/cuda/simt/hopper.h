#pragma once

// The primitives that only Hopper (sm_90a) has: mbarriers, the tensor memory accelerator (TMA),
// clusters and wgmma. As in primitives.h, other compilers get declarations for the emulator.

#include <type_traits>

#include "kernels/cuda/queue.h"
#include "kernels/cuda/simt/primitives.h"

namespace plait::cuda {

// Four warps, from one whose index is a multiple of four.
constexpr int warpgroup_size = 4 * warp_size;

// Every thread of the warpgroup must arrive, or of all blocks of the cluster.
PLAIT_PRIMITIVE void sync_warpgroup();
PLAIT_PRIMITIVE void sync_cluster();

// An mbarrier, in shared memory. A phase of it ends once it has had its arrivals, and all the bytes
// that they told it to expect. Then the next begins.
enum class Barrier : std::uint64_t {};

// TMA may signal it only after this thread's `fence_async_proxy`.
PLAIT_PRIMITIVE void init_barrier(Barrier* barrier, int arrivals);
PLAIT_PRIMITIVE void arrive(Barrier* barrier);
PLAIT_PRIMITIVE void arrive_expecting(Barrier* barrier, int bytes);
// At the barrier that has the same place in that block of the cluster.
PLAIT_PRIMITIVE void arrive_in_block(Barrier* barrier, int block);
// Waits until the current phase has the other parity. False if that has not come after about ten
// seconds.
PLAIT_PRIMITIVE bool await_phase(Barrier* barrier, std::uint32_t parity);

// Ends this thread, or the whole launch with an error. Neither returns.
PLAIT_PRIMITIVE void stop_thread();
PLAIT_PRIMITIVE void trap();

// Where a box starts in a BoxedTensor. Its column must be a multiple of 8.
struct BoxOrigin {
  int column = 0;
  int row = 0;
  int inner_batch = 0;
  int outer_batch = 0;
};

// TMA starts copying a box to a multiple of 1,024 in shared memory, and counts its bytes on the
// barrier. Each row becomes a line of 128 bytes, whose 16-byte unit u lies at u ^ (row % 8). What
// is outside the tensor arrives as zeros.
PLAIT_PRIMITIVE void load_box(std::byte* to, const TensorMap& map, BoxOrigin origin,
                              Barrier* barrier);
// The same into both blocks of a cluster of two, at the same places in each.
PLAIT_PRIMITIVE void multicast_box(std::byte* to, const TensorMap& map, BoxOrigin origin,
                                   Barrier* barrier);
// The same for plain bytes. Both addresses and the size are multiples of 16.
PLAIT_PRIMITIVE void load_bytes(std::byte* to, const void* from, int bytes, Barrier* barrier);

// TMA and wgmma reach shared memory by another path than threads do. They are sure to see a
// thread's stores only after its fence.
PLAIT_PRIMITIVE void store_for_wgmma(std::byte* to, const Words& words);
PLAIT_PRIMITIVE void fence_async_proxy();

// stmatrix.x4, the reverse of `load_matrices`.
PLAIT_PRIMITIVE void store_matrices(std::byte* row, const Words& matrices);

// A warpgroup starts products after a fence, and commits them as a group. Until a wait has ended
// that group, nothing else may touch their registers, or write their operands.
PLAIT_PRIMITIVE void wgmma_fence();
PLAIT_PRIMITIVE void wgmma_commit();

#ifdef __CUDACC__

PLAIT_DEVICE void sync_warpgroup() {
  // Barrier 0 is the block's.
  asm volatile("bar.sync %0, 128;" : : "r"(1 + thread_index() / warpgroup_size) : "memory");
}

PLAIT_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

PLAIT_DEVICE void init_barrier(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

PLAIT_DEVICE void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :
               : "r"(shared_address(barrier))
               : "memory");
}

PLAIT_DEVICE void arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

PLAIT_DEVICE void arrive_in_block(Barrier* barrier, int block) {
  std::uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote)
      : "r"(shared_address(barrier)), "r"(block));
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" : : "r"(remote) : "memory");
}

PLAIT_DEVICE bool await_phase(Barrier* barrier, std::uint32_t parity) {
  const auto has_come = [&] {
    int come;
    asm volatile(
        "{\n.reg .pred come;\nmbarrier.try_wait.parity.shared::cta.b64 come, [%1], %2;\n"
        "selp.b32 %0, 1, 0, come;\n}"
        : "=r"(come)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
    return come != 0;
  };
  // The clock's upper half ticks every 2.5 seconds or so.
  const auto ticks = [] {
    int now;
    asm volatile("mov.u32 %0, %%clock_hi;" : "=r"(now));
    return now;
  };
  if (has_come()) return true;
  for (const int start = ticks(); !has_come();) {
    if (ticks() - start > 4) return false;
  }
  return true;
}

PLAIT_DEVICE void stop_thread() {
  asm volatile("exit;" ::: "memory");
  __builtin_unreachable();
}

PLAIT_DEVICE void trap() {
  asm volatile("trap;" ::: "memory");
  __builtin_unreachable();
}

#define PLAIT_LOAD_BOX "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define PLAIT_BOX_OPERANDS                                                 \
  "r"(shared_address(to)), "l"(&map), "r"(origin.column), "r"(origin.row), \
      "r"(origin.inner_batch), "r"(origin.outer_batch), "r"(shared_address(barrier))

PLAIT_DEVICE void load_box(std::byte* to, const TensorMap& map, BoxOrigin origin,
                           Barrier* barrier) {
  asm volatile(PLAIT_LOAD_BOX " [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :
               : PLAIT_BOX_OPERANDS
               : "memory");
}

PLAIT_DEVICE void multicast_box(std::byte* to, const TensorMap& map, BoxOrigin origin,
                                Barrier* barrier) {
  constexpr std::uint16_t both_blocks = 0b11;
  asm volatile(PLAIT_LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;"
               :
               : PLAIT_BOX_OPERANDS, "h"(both_blocks)
               : "memory");
}

#undef PLAIT_LOAD_BOX
#undef PLAIT_BOX_OPERANDS

PLAIT_DEVICE void load_bytes(std::byte* to, const void* from, int bytes, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

PLAIT_DEVICE void store_for_wgmma(std::byte* to, const Words& words) {
  *reinterpret_cast<Words*>(to) = words;
}

PLAIT_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

PLAIT_DEVICE void store_matrices(std::byte* row, const Words& matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(matrices.at[0]), "r"(matrices.at[1]),
                 "r"(matrices.at[2]), "r"(matrices.at[3])
               : "memory");
}

PLAIT_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PLAIT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

#else

// For the templates below.
struct Wgmma {
  float* sums;
  int columns;
  const Words* a_in_registers;  // Null if `a` describes it.
  std::uint64_t a, b;
  bool a_depth_major, b_depth_major;
  bool accumulate;
};
void start_wgmma(const Wgmma& product);
void await_wgmma(int pending_groups);

#endif

// Waits until no more than so many of the warpgroup's latest groups are unfinished.
template <int pending_groups>
PLAIT_DEVICE void wgmma_wait() {
#ifdef __CUDACC__
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(pending_groups) : "memory");
#else
  await_wgmma(pending_groups);
#endif
}

// The compiler does not know that a product goes on after its instruction. It moves no use of a
// register across this.
template <class Register>
PLAIT_DEVICE void pin([[maybe_unused]] Register& x) {
#ifdef __CUDACC__
  if constexpr (std::is_same_v<Register, float>) {
    asm volatile("" : "+f"(x) : : "memory");
  } else {
    asm volatile("" : "+r"(x) : : "memory");
  }
#endif
}

// setmaxnreg. Every thread of a warpgroup gives up registers, or takes those that others gave up.
template <int registers, bool takes>
PLAIT_DEVICE void set_registers() {
#ifdef __CUDACC__
  if constexpr (takes) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(registers));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(registers));
  }
#else
  sync_warp();
#endif
}

// Inline assembly has no arrays, so the sums are spelled out: as operands, and by their numbers.
// clang-format off
#define PLAIT_SUMS_4(t) "+f"(sums[t][0]), "+f"(sums[t][1]), "+f"(sums[t][2]), "+f"(sums[t][3])
#define PLAIT_SUMS_16(t) PLAIT_SUMS_4(t), PLAIT_SUMS_4((t) + 1), PLAIT_SUMS_4((t) + 2), PLAIT_SUMS_4((t) + 3)
#define PLAIT_SUMS_32(t) PLAIT_SUMS_16(t), PLAIT_SUMS_16((t) + 4)
#define PLAIT_SUMS_64(t) PLAIT_SUMS_32(t), PLAIT_SUMS_32((t) + 8)
#define PLAIT_FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLAIT_FIRST_64 PLAIT_FIRST_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PLAIT_FIRST_128 PLAIT_FIRST_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define PLAIT_WGMMA(shape, sums, a_and_b, accumulate, transposes) \
  "{\n.reg .pred accumulate;\nsetp.ne.b32 accumulate, " accumulate ", 0;\n" \
  "wgmma.mma_async.sync.aligned." shape ".f32.bf16.bf16 {" sums "}, " a_and_b \
  ", accumulate, 1, 1, " transposes ";\n}"
// clang-format on

// Starts sums = a b, or sums += a b, for 64 rows, 8 * `tiles` columns and a depth of 16. Each warp
// has 16 of the rows, laid out as `mma` lays them out. `a` and `b` are descriptors of bf16 in
// shared memory. An operand is depth-major if each of its lines has one depth, and else its lines
// run along the depth.
template <bool a_depth_major, bool b_depth_major, int tiles>
PLAIT_DEVICE void wgmma(float (&sums)[tiles][4], std::uint64_t a, std::uint64_t b,
                        bool accumulate) {
  static_assert(tiles == 8 || tiles == 16 || tiles == 32);
#ifdef __CUDACC__
#define PLAIT_INPUTS \
  "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{a_depth_major}), "n"(int{b_depth_major})
  if constexpr (tiles == 8) {
    asm volatile(PLAIT_WGMMA("m64n64k16", PLAIT_FIRST_32, "%32, %33", "%34", "%35, %36")
                 : PLAIT_SUMS_32(0)
                 : PLAIT_INPUTS);
  } else if constexpr (tiles == 16) {
    asm volatile(PLAIT_WGMMA("m64n128k16", PLAIT_FIRST_64, "%64, %65", "%66", "%67, %68")
                 : PLAIT_SUMS_64(0)
                 : PLAIT_INPUTS);
  } else {
    asm volatile(PLAIT_WGMMA("m64n256k16", PLAIT_FIRST_128, "%128, %129", "%130", "%131, %132")
                 : PLAIT_SUMS_64(0), PLAIT_SUMS_64(16)
                 : PLAIT_INPUTS);
  }
#undef PLAIT_INPUTS
#else
  start_wgmma({sums[0], 8 * tiles, nullptr, a, b, a_depth_major, b_depth_major, accumulate});
#endif
}

// Starts sums += a b, where `a` is in registers, as for `mma`, and `b` is depth-major.
template <int tiles>
PLAIT_DEVICE void wgmma(float (&sums)[tiles][4], const Words& a, std::uint64_t b) {
  static_assert(tiles == 8 || tiles == 16);
#ifdef __CUDACC__
#define PLAIT_INPUTS "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b)
  if constexpr (tiles == 8) {
    asm volatile(PLAIT_WGMMA("m64n64k16", PLAIT_FIRST_32, "{%32, %33, %34, %35}, %36", "1", "1")
                 : PLAIT_SUMS_32(0)
                 : PLAIT_INPUTS);
  } else {
    asm volatile(PLAIT_WGMMA("m64n128k16", PLAIT_FIRST_64, "{%64, %65, %66, %67}, %68", "1", "1")
                 : PLAIT_SUMS_64(0)
                 : PLAIT_INPUTS);
  }
#undef PLAIT_INPUTS
#else
  start_wgmma({sums[0], 8 * tiles, &a, 0, b, false, true, true});
#endif
}

}  // namespace plait::cuda
