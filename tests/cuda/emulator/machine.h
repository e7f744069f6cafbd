#pragma once

// Runs a kernel's threads on a CPU, one cluster of blocks at a time, each thread on a fiber.
//
// The schedule is chosen to expose races: clusters and warps run in shuffled order, a warp runs
// until it has to wait before another starts, and so does a lane to its warp's next meeting. Shared
// memory starts as NaN. Whatever is asynchronous spoils its target with NaN when it starts, and
// takes effect only when a thread waits for it. What would hang or fault on a GPU aborts with a
// message.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "kernels/cuda/queue.h"
#include "tests/cuda/emulator/state.h"

namespace plait::cuda::emulator {

[[noreturn]] void fault(const char* what);

// What the 32 lanes bring to a warp-wide instruction, and the function that then executes it.
using Operands = std::array<void*, warp_size>;
using Instruction = void (*)(const Operands&);

// A fault that a test plants in every kernel that uses Hopper's instructions.
enum class Planted {
  nothing,
  no_wait_until_full,   // Whole warps pass mbarriers without waiting.
  no_wait_until_empty,  // A warp's one remaining thread does.
  no_wgmma_wait,
  late_wgmma_wait,  // It leaves one more group unfinished than it is told to.
  no_wgmma_fence,
  no_proxy_fence,  // Except the one that follows `init_barrier`.
  no_barrier_fence,
  no_warpgroup_sync,
  no_cluster_sync,
  no_swizzle,  // TMA stores each line's units in their own order.
  lost_box,    // A launch's first box never arrives.
};

class Machine {
 public:
  explicit Machine(std::uint64_t seed);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  void run(const Grid& grid, const std::function<void()>& body, int cluster_blocks = 1);
  // As Queue::run.
  void run(const void* entry, const Grid& grid, const void* body);

  Planted planted = Planted::nothing;
  Index matrix_loads = 0;  // So far, by whole warps.
  Index wgmmas = 0;        // So far, by whole warpgroups.
  Index boxes = 0;         // That this launch has started to load.

  // The rest is for the primitives, inside a running kernel.
  static Machine& current();
  const Grid& grid() const { return grid_; }
  std::span<Block> cluster() { return cluster_; }
  Block& block() { return cluster_[running_ / grid_.threads]; }
  int thread() const { return running_ % grid_.threads; }
  InFlight& in_flight();  // This thread's.
  bool is_alone_in_warp() const;
  // Faults unless those bytes lie in this block's shared memory, at a multiple of `alignment`.
  void check_shared(const void* address, Index bytes, Index alignment);

  // Returns once the whole warp has brought its operands and `instruction` has run.
  void meet(Instruction instruction, void* operands);
  // Returns once so many threads have come.
  void wait_at(Rendezvous& place, int threads);
  void wait_for_cluster() { wait_at(of_cluster_, grid_.threads * std::ssize(cluster_)); }
  // False if no thread can go on, and it still does not hold.
  bool wait_until(const std::function<bool()>& condition);
  // Lets other warps run first.
  void pause();
  [[noreturn]] void stop_thread();

 private:
  enum class State { ready, at_meeting, waiting, finished, stopped };
  struct Thread;

  std::unique_ptr<Thread> new_thread();
  void run_cluster(Index first_block);
  bool run_warp(int warp);
  void resolve_deadlock();
  void yield(State state);

  std::mt19937_64 random_;
  std::vector<std::unique_ptr<Thread>> threads_;  // Of all the cluster's blocks.
  const std::function<void()>* body_ = nullptr;
  Grid grid_;
  std::vector<Block> cluster_;
  Rendezvous of_cluster_;
  int running_ = 0;
  int unfinished_ = 0;
  bool gave_up_ = false;  // A thread of this cluster has stopped, so nothing need end in order.
};

// Meets the warp, which then runs Lane::execute once on all its lanes' operands.
template <class Lane>
Lane execute_in_warp(Lane lane) {
  const auto instruction = [](const Operands& operands) {
    Lane::execute([&](int index) -> Lane& { return *static_cast<Lane*>(operands[index]); });
  };
  Machine::current().meet(instruction, &lane);
  return lane;
}

}  // namespace plait::cuda::emulator
