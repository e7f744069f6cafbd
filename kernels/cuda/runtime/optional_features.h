#pragma once

// The features that the device can do without: cuDNN, NCCL, CUDA graphs, Hopper's kernels, and the
// epilogues in which cuBLASLt does a second kernel's work.

#include <memory>
#include <string>

#include "kernels/cuda/runtime/modules.h"

namespace plait::cuda {

// Says on standard error that a slower way is taken. scripts/gpu-check looks for these lines.
void note_fall_back(std::string_view message);

class OptionalFeatures {
 public:
  // Loads those that PLAIT_CUDA_DISABLE does not name. One that cannot be had is left out.
  OptionalFeatures(const CudnnRequest& cudnn, bool is_hopper);

  // Collective. Keeps only what every rank has. Ranks that differed would round differently, or
  // wait for each other: NCCL needs a transfer to be captured by all its ranks or by none.
  void agree(ProcessGroup& world, const std::string& gpu_uuid);

  AttentionLibrary* cudnn() const { return cudnn_.get(); }  // May be null.
  const NcclModule* nccl() const { return nccl_; }          // May be null.
  bool graphs() const { return graphs_; }
  bool epilogues() const { return epilogues_; }
  bool hopper() const { return hopper_; }

  // What does attention and transfers, and what is missing.
  std::string description() const;

 private:
  void open_cudnn(const CudnnRequest& request);

  std::unique_ptr<AttentionLibrary> cudnn_;
  const NcclModule* nccl_ = nullptr;
  bool graphs_ = true;
  bool epilogues_ = true;
  bool hopper_ = false;
  // Why this rank lacks a library. Empty if it has it, or turned it off.
  std::string cudnn_trouble_, nccl_trouble_;
};

}  // namespace plait::cuda
