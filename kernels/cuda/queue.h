#pragma once

#include "core/tensor.h"

namespace plait::cuda {

struct AttentionCall;
struct GemmCall;

struct Chip {
  int multiprocessors = 0;
  Index shared_bytes = 0;  // The most that one block may ask for.
  int generation = 8;      // The major number of its compute capability.
};

struct Grid {
  Index blocks = 0;
  int threads = 0;  // Per block, in whole warps.
  Index shared_bytes = 0;
};

// What stands for a kernel's code when it is compiled for the host.
struct HostEntry {
  void (*run_thread)(const void* body);
  std::size_t body_bytes;
  int most_threads;
};

// Where the work of one Kernel goes: a GPU's compute stream, or the tests' emulator. Its callers
// choose the algorithms, which therefore are tested without a GPU.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual Chip chip() const = 0;
  // As in a DeviceRequest.
  virtual bool is_exact() const = 0;
  // Uninitialised device memory, aligned to 256 bytes, that lasts until the next Kernel.
  virtual void* reserve(Index bytes) = 0;
  // Runs one of our own kernels. Called through `launch` in simt/launch.h.
  virtual void run(const void* entry, const Grid& grid, const void* body) = 0;

  // cuBLASLt. False, with nothing done, if it has no algorithm for the call.
  virtual bool multiply(const GemmCall& call) = 0;
  // cuDNN. `attend` takes only what `can_attend` accepts.
  virtual bool can_attend(const AttentionCall& call) = 0;
  virtual void attend(const AttentionCall& call) = 0;

  Tensor scratch(DType type, Index rows, Index columns) {
    return Tensor::at(reserve(rows * columns * size_of(type)), type, rows, columns);
  }
};

}  // namespace plait::cuda
