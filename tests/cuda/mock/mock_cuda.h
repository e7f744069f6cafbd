#pragma once

// Stand-ins for the CUDA runtime, cuBLASLt, cuDNN and NCCL, under which the plug-in's own host code
// runs unchanged. Streams run late and in seeded order, kernels run on the emulator, and a call
// that breaks a documented rule gets the documented error.

#include <functional>
#include <memory>
#include <set>
#include <string>

#include <cuda_runtime_api.h>

#include "core/range.h"
#include "tests/cuda/emulator/machine.h"

namespace plait::cuda::mock {

// What tests choose and observe. There is one per process, as there is one CUDA runtime.
struct Knobs {
  int gpus = 8;
  int first_gpu = 0;  // Of the host's, the first that this process is shown.
  int major = 9;
  bool hopper = false;  // It has an H100's shared memory too, and so gets the wgmma kernels.
  emulator::Planted planted = emulator::Planted::nothing;
  bool refuses_tensor_maps = false;
  Index memory = Index{8} << 30;
  std::string missing;  // A module that does not load.
  int cudnn_version = 91900;
  bool cudnn_starts = true;
  Index cudnn_bytes_per_score = 2;
  bool cublas_has_algorithms = true;
  int nccl_version = 22809;
  bool nccl_broken = false;  // Communicators report an asynchronous error.
  bool nccl_stuck = false;   // Nothing ends until a communicator is aborted.

  int current_gpu = -1;
  int allocations = 0;
  int loads = 0;  // Of kernels' code.
  Index wgmmas = 0;
  int fused_products = 0;
  int cudnn_calls = 0;
  int nccl_aborts = 0;
  int nccl_finalized = 0;
  int nccl_registrations = 0;  // Of transfers' buffers.
  std::set<cudaStream_t> nccl_streams;
};
// A whole program sets some through PLAIT_MOCK_GPUS, PLAIT_MOCK_MISSING, PLAIT_MOCK_HOPPER and
// PLAIT_MOCK_FAULTY, which plants a fault in TMA.
Knobs& knobs();

// For the libraries' stand-ins. Work in one chain runs in the order given, whatever its streams.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, bool chained = false);
// The end of the work that is now on a stream.
struct Point {
  int stream = 0;
  int count = 0;
};
Point end_of(cudaStream_t stream);
// Whether the stream's next work is sure to come after `point`, through events or the host's waits.
bool follows(cudaStream_t stream, const Point& point);
// Runs all queued work.
void drain();
// The graph that is being captured, if any. It expires once nothing can replay it.
std::weak_ptr<void> current_capture();

}  // namespace plait::cuda::mock
