#pragma once

// Runs a kernel's threads on a CPU, one block at a time, each thread on a fiber.
//
// The schedule is chosen to expose races: blocks and warps run in shuffled order, a warp runs all
// the way to the next barrier before another starts, and so does a lane to its warp's next meeting.
// Shared memory starts as NaN, and an asynchronous copy's target is NaN until its thread waits.
// What would hang or fault on a GPU aborts with a message.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "kernels/cuda/queue.h"
#include "kernels/cuda/simt/primitives.h"

namespace plait::cuda::emulator {

[[noreturn]] void fault(const char* what);

// What the 32 lanes bring to a warp-wide instruction, and the function that then executes it.
using Operands = std::array<void*, warp_size>;
using Instruction = void (*)(const Operands&);

struct PendingCopy {
  std::byte* to;
  Words value;
};

class Machine {
 public:
  explicit Machine(std::uint64_t seed);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  void run(const Grid& grid, const std::function<void()>& body);
  // As Queue::run.
  void run(const void* entry, const Grid& grid, const void* body);

  Index matrix_loads = 0;  // So far, by whole warps.

  // The rest is for the primitives, inside a running kernel.
  static Machine& current();
  const Grid& grid() const { return grid_; }
  Index block() const { return block_; }
  int thread() const { return running_; }
  std::byte* shared() const { return shared_; }
  std::vector<PendingCopy>& pending_copies();
  // Returns once the whole warp has brought its operands and `instruction` has run.
  void meet(Instruction instruction, void* operands);
  void wait_at_barrier();

 private:
  enum class State { at_meeting, at_barrier, finished };
  struct Thread;

  void run_block();
  State run_warp(int warp);
  void yield(State state);

  std::mt19937_64 random_;
  std::vector<std::unique_ptr<Thread>> threads_;
  const std::function<void()>* body_ = nullptr;
  Grid grid_;
  Index block_ = 0;
  int running_ = 0;
  std::byte* shared_ = nullptr;
};

}  // namespace plait::cuda::emulator
