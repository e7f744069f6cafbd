#pragma once

// How a block works on Hopper. One thread, the producer, has TMA fill a ring of stages in shared
// memory. Two warpgroups, the consumers, multiply them, and each has 64 of the block's 128 rows.

#include "kernels/cuda/own/tensor_core_kernels.h"
#include "kernels/cuda/simt/hopper.h"
#include "kernels/cuda/simt/warp.h"

namespace plait::cuda::own::hopper {

constexpr int consumer_groups = 2;
constexpr int consumer_warps = consumer_groups * warpgroup_size / warp_size;
constexpr int block_threads = (consumer_groups + 1) * warpgroup_size;
constexpr int block_rows = consumer_groups * box_side;

// The producer's warpgroup gives most of its registers to the consumers.
constexpr int producer_registers = 40;
constexpr int consumer_registers = 232;
static_assert(producer_registers + consumer_groups * consumer_registers <= 3 * 168);

#ifdef __CUDACC__
template <int cluster_blocks, class Body>
__global__ __launch_bounds__(block_threads, 1)
    __cluster_dims__(cluster_blocks) void entry(const __grid_constant__ Body body) {
  body();
}
#else
template <int cluster_blocks, class Body>
constexpr HostEntry entry = {[](const void* body) { (*static_cast<const Body*>(body))(); },
                             sizeof(Body), block_threads, cluster_blocks};
#endif

// A cluster for each of the `tasks`, or as many as the chip holds at once.
template <int cluster_blocks, class Body>
void launch_persistent(const Target& target, Index tasks, Index shared_bytes, const Body& body) {
  const Index clusters = std::min<Index>(tasks, target.multiprocessors / cluster_blocks);
  target.queue.run(reinterpret_cast<const void*>(&entry<cluster_blocks, Body>),
                   {clusters * cluster_blocks, block_threads, shared_bytes}, &body);
}

// For a value that is equal in all lanes. The shuffle lets ptxas prove that, and keep what is
// derived from it in uniform registers, from which wgmma takes its descriptors.
PLAIT_DEVICE int uniform(int value) { return shuffle(value, 0); }

// The producer calls produce(), and the consumers consume(their warpgroup).
template <class Produce, class Consume>
PLAIT_DEVICE void specialize_warps(Produce produce, Consume consume) {
  const int warpgroup = uniform(thread_index() / warpgroup_size);
  if (warpgroup == consumer_groups) {
    set_registers<producer_registers, /*takes=*/false>();
    if (thread_index() % warpgroup_size == 0) produce();
  } else {
    set_registers<consumer_registers, /*takes=*/true>();
    consume(warpgroup);
  }
}

// The barriers of a ring of stages: for each, one that says that it is full, and one that it is
// empty. Every thread has its own copy, which is at the stage that it uses next. In a cluster, the
// producers fill each other's stages, so a stage is empty once all blocks are done with it.
template <int stages, int cluster_blocks = 1>
class Ring {
 public:
  static constexpr int bytes = 2 * stages * sizeof(Barrier);

  // `stalled` is a Target's.
  PLAIT_DEVICE Ring(std::byte* barriers, std::int32_t* stalled)
      : barriers_(reinterpret_cast<Barrier*>(barriers)), stalled_(stalled) {}

  // For one thread. A fence and a barrier of the whole cluster must follow.
  PLAIT_DEVICE void init() const {
    for (int stage = 0; stage < stages; ++stage) {
      init_barrier(barriers_ + stage, 1);
      init_barrier(barriers_ + stages + stage, cluster_blocks * consumer_warps);
    }
  }

  PLAIT_DEVICE int stage() const { return stage_; }
  PLAIT_DEVICE Barrier* full() const { return barriers_ + stage_; }
  PLAIT_DEVICE void advance() {
    if (++stage_ < stages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // For the producer. In the first round, this passes at once.
  PLAIT_DEVICE void await_empty() const {
    if (!await_phase(empty(), parity_ ^ 1)) give_up();
  }
  // The same, and then the stage is full once so many bytes have come.
  PLAIT_DEVICE void start_filling(int expected_bytes) const {
    await_empty();
    arrive_expecting(full(), expected_bytes);
  }

  // For the consumers. All of a warp's lanes must have met since they last read the stage.
  PLAIT_DEVICE void await_full() const {
    if (await_phase(full(), parity_)) return;
    wgmma_wait<0>();  // Left to insert this itself, ptxas would serialize all products.
    give_up();
  }
  PLAIT_DEVICE void release() const {
    if (lane_index() >= cluster_blocks) return;
    cluster_blocks == 1 ? arrive(empty()) : arrive_in_block(empty(), lane_index());
  }

 private:
  PLAIT_DEVICE Barrier* empty() const { return full() + stages; }

  PLAIT_DEVICE void give_up() const {
    if (stalled_ == nullptr) trap();
    *stalled_ = 1;
    stop_thread();
  }

  Barrier* barriers_;
  std::int32_t* stalled_;
  int stage_ = 0;
  std::uint32_t parity_ = 0;
};

}  // namespace plait::cuda::own::hopper
