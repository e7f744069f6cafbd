#pragma once

#include <map>
#include <set>

#include "core/kernel.h"
#include "kernels/cuda/calls/attention_plan.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/runtime/blas.h"
#include "kernels/cuda/runtime/optional_features.h"

namespace plait::cuda {

// The compute stream. Preparing a kernel takes the very path that launching it does, but stops
// short of the GPU, so whatever a launch needs has by then been loaded, chosen and allocated.
class GpuQueue final : public Queue {
 public:
  // If `reports_fall_backs`, what a library declines is noted on standard error.
  GpuQueue(Gpu& gpu, const Chip& chip, const OptionalFeatures& features, bool reports_fall_backs,
           bool exact)
      : gpu_(gpu),
        chip_(chip),
        features_(features),
        exact_(exact),
        reports_fall_backs_(reports_fall_backs),
        blas_(gpu) {}

  // Call this before any kernel is prepared, and whenever the features have changed.
  void use_features(Index most_workspace) {
    chip_.has_wgmma = features_.hopper();
    most_workspace_ = most_workspace;
  }

  void prepare(const Kernel& kernel) { pass(kernel, /*launching=*/false); }
  void launch(const Kernel& kernel) { pass(kernel, /*launching=*/true); }
  // The memory that the launches so far have used, for a graph to keep alive.
  std::vector<std::shared_ptr<void>> scratch_memory() const;

  Chip chip() const override { return chip_; }
  bool is_exact() const override { return exact_; }
  void* reserve(Index bytes) override;
  void run(const void* entry, const Grid& grid, const void* body) override;
  TensorMap tensor_map(const BoxedTensor& tensor) override;
  bool run_now(const std::function<void()>& work) override;
  void write(const Tensor& device, const void* host) override;
  void read(const Tensor& device, void* host) override;
  void report_fall_back(const std::string& message) override;
  bool multiply(const GemmCall& call) override;
  bool can_attend(const AttentionCall& call) override;
  void attend(const AttentionCall& call) override;

 private:
  struct Scratch {
    std::shared_ptr<void> memory;
    Index bytes = -1;
  };

  void pass(const Kernel& kernel, bool launching);
  void copy_now(void* to, const void* from, Index bytes, cudaMemcpyKind kind);
  void note(const std::string& message);

  Gpu& gpu_;
  Chip chip_;
  const OptionalFeatures& features_;
  bool exact_;
  bool reports_fall_backs_;
  Blas blas_;
  Index most_workspace_ = 0;
  std::map<AttentionGraph, AttentionPlan> attention_plans_;
  std::set<const void*> loaded_;
  std::set<std::string> notes_;
  std::vector<Scratch> scratch_;  // A kernel's nth request gets the nth buffer.
  std::size_t scratch_used_ = 0;
  bool launching_ = false;
};

}  // namespace plait::cuda
