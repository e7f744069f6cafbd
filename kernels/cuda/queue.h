#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/tensor.h"

namespace plait::cuda {

struct AttentionCall;
struct GemmCall;

struct Chip {
  int multiprocessors = 0;
  Index shared_bytes = 0;  // The most that one block may ask for.
  int generation = 8;      // The major number of its compute capability.
  bool has_wgmma = false;  // It is a Hopper, and the kernels of own/hopper/ are not turned off.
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
  int cluster_blocks = 1;
};

// Batches of batches of bf16 matrices, from which TMA copies boxes of `box_side` squared. The
// address and the strides are multiples of 16 bytes.
struct BoxedTensor {
  const void* data = nullptr;
  Index sizes[4] = {};    // The columns, the rows, the inner batches and the outer.
  Index strides[3] = {};  // Of the last three, in elements.
};
constexpr int box_side = 64;

// A CUtensorMap: a BoxedTensor as the driver describes it to TMA.
struct alignas(64) TensorMap {
  std::uint64_t opaque[16];
};

// Where the work of one Kernel goes: a GPU's compute stream, or the tests' emulator. Its callers
// choose the algorithms, which therefore are tested without a GPU.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual Chip chip() const = 0;
  // Whether no element's bits may depend on the sizes of its call, which rules out the libraries.
  virtual bool is_exact() const = 0;
  // Uninitialised device memory, aligned to 256 bytes, that lasts until the next Kernel.
  virtual void* reserve(Index bytes) = 0;
  // Runs one of our own kernels. Called through `launch` in simt/launch.h.
  virtual void run(const void* entry, const Grid& grid, const void* body) = 0;
  virtual TensorMap tensor_map(const BoxedTensor& tensor) = 0;

  // Runs what `work` enqueues, even while a Kernel is only being prepared. What `work` reserves is
  // freed when it returns. Only `work` may call `write` and `read`, which wait for the stream.
  // False, with nothing done, while a graph is being captured.
  virtual bool run_now(const std::function<void()>& work) = 0;
  virtual void write(const Tensor& device, const void* host) = 0;
  virtual void read(const Tensor& device, void* host) = 0;
  // Tells the user that a slower way is taken on this very GPU.
  virtual void report_fall_back(const std::string& message) = 0;

  // cuBLASLt. False, with nothing done, if it has no algorithm for the call.
  virtual bool multiply(const GemmCall& call) = 0;
  // cuDNN. `attend` takes only what `can_attend` accepts.
  virtual bool can_attend(const AttentionCall& call) = 0;
  virtual void attend(const AttentionCall& call) = 0;

  Tensor scratch(DType type, Index rows, Index columns) {
    return Tensor::at(reserve(rows * columns * size_of(type)), type, rows, columns);
  }

  // By the name of each Hopper kernel that has been checked here: whether it was right.
  std::map<std::string, bool> verdicts;
};

}  // namespace plait::cuda
