#pragma once

#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include <cuda_runtime_api.h>

#include "core/error.h"
#include "core/range.h"

namespace plait::cuda {

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}.", doing, cudaGetErrorString(status));
}

// Releases are the only calls whose status is dropped. They fail only after an earlier call has,
// and that one is reported.
template <auto release>
struct Release {
  void operator()(auto* handle) const { static_cast<void>(release(handle)); }
};

template <class Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<release>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

// Transfers have a high priority: their few blocks should not queue behind a large kernel's.
inline OwnedStream make_stream(bool high_priority) {
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "asking for stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     high_priority ? highest : lowest),
        "creating a stream");
  return OwnedStream(stream);
}

inline OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return OwnedEvent(event);
}

inline bool is_idle(cudaStream_t stream) {
  const cudaError_t status = cudaStreamQuery(stream);
  if (status == cudaErrorNotReady) return false;
  check(status, "running the GPU's queued work");
  return true;
}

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

  OwnedStream compute_ = make_stream(/*high_priority=*/false);
  OwnedStream shared_link_stream_ = make_stream(/*high_priority=*/true);
  Index allocated_bytes_ = 0;
  Index peak_bytes_ = 0;
};

}  // namespace plait::cuda
