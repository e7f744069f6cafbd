#pragma once

#include <memory>
#include <vector>

#include "core/range.h"
#include "kernels/cuda/runtime/handles.h"

namespace plait::cuda {

// A captured step, and the scratch memory whose addresses it holds.
struct Graph {
  std::vector<std::shared_ptr<void>> scratch;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
};

// Work on the GPU that waits for other ranks, and so may never end.
class Link {
 public:
  virtual ~Link() = default;

  virtual cudaStream_t stream() const = 0;
  // Fails if a transfer has.
  virtual void check_health() = 0;
  // Destroys the graphs that hold its transfers, which `abort` would wait for.
  virtual void release_graphs() noexcept = 0;
  // Ends all its work for good. Other links may be aborted at the same time, from other threads.
  virtual void abort() noexcept = 0;
};

// What a device shares with its memory and its communicators. It is the calling thread's GPU.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  cudaStream_t compute() const { return compute_.get(); }
  // For links that must take turns.
  cudaStream_t shared_link_stream() const { return shared_link_stream_.get(); }

  std::shared_ptr<void> allocate(Index bytes);
  std::shared_ptr<void> allocate_host(Index bytes);
  Index allocated_bytes() const { return allocated_bytes_; }
  Index peak_bytes() const { return peak_bytes_; }

  // Freeing memory waits for all the GPU's work, so a run that fails must first stop what is stuck.
  void abort_links_if_failing() noexcept;

  std::vector<Link*> links;
  std::shared_ptr<Graph> capturing;  // While a capture lasts.

 private:
  bool drains_soon() const noexcept;

  OwnedStream compute_ = make_stream(/*urgent=*/false);
  OwnedStream shared_link_stream_ = make_stream(/*urgent=*/true);
  Index allocated_bytes_ = 0;
  Index peak_bytes_ = 0;
};

}  // namespace plait::cuda
