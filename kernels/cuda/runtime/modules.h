#pragma once

// The code that calls cuDNN or NCCL is in a shared library of its own, beside the plug-in. A host
// that lacks either therefore still loads the plug-in.

#include <memory>
#include <string>
#include <string_view>

#include "core/communicator.h"
#include "kernels/cuda/calls/attention_library.h"
#include "kernels/cuda/runtime/gpu.h"

namespace plait::cuda {

struct CudnnRequest {
  int sm_version = 0;  // 90 for Hopper.
  bool deterministic = true;
  cudaStream_t stream = nullptr;
  // In place of a GPU, its properties in cuDNN's JSON. Graphs can then be built, but not run.
  std::string described_gpu;
};

struct CudnnModule {
  static constexpr std::string_view name = "cudnn";

  int (*version)();
  std::unique_ptr<AttentionLibrary> (*open)(const CudnnRequest& request);
};

struct NcclModule {
  static constexpr std::string_view name = "nccl";

  int (*version)();
  // Collective. Every rank must have a GPU of its own.
  std::unique_ptr<Communicator> (*connect)(std::shared_ptr<Gpu> gpu, ProcessGroup& group);
};

// The symbol plait_NAME of libplait-NAME.so, which stays loaded. Fails with the cause, as a clause.
const void* load_module(std::string_view name);

template <class Module>
const Module& load() {
  return *static_cast<const Module*>(load_module(Module::name));
}

}  // namespace plait::cuda

extern "C" const plait::cuda::CudnnModule plait_cudnn;
extern "C" const plait::cuda::NcclModule plait_nccl;
