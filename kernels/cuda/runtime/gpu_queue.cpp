#include "kernels/cuda/runtime/gpu_queue.h"

#include <bit>
#include <thread>
#include <utility>

#include <cuda.h>

#include "core/mapped.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/sliced_attention.h"

namespace plait::cuda {

void GpuQueue::pass(const Kernel& kernel, bool launching) {
  launching_ = launching;
  scratch_used_ = 0;
  try {
    enqueue(*this, kernel);
  } catch (const RunError& error) {
    fail("At the kernel {}: {}", name_of(kernel), error.what());
  }
}

void GpuQueue::note(const std::string& message) {
  if (reports_fall_backs_ && notes_.insert(message).second) note_fall_back(message);
}

std::vector<std::shared_ptr<void>> GpuQueue::scratch_memory() const {
  return mapped(scratch_, &Scratch::memory);
}

void* GpuQueue::reserve(Index bytes) {
  if (scratch_used_ == scratch_.size()) scratch_.emplace_back();
  Scratch& scratch = scratch_[scratch_used_++];
  if (scratch.bytes < bytes) {
    if (gpu_.capturing) fail("It was captured without being prepared.");
    scratch = {};  // First, so that the old and the new need not both fit.
    scratch = {gpu_.allocate(bytes), bytes};
  }
  return scratch.memory.get();
}

void GpuQueue::run(const void* entry, const Grid& grid, const void* body) {
  check_grid(chip_, grid);
  // This lifts the limit of 48 KiB. It also loads the code, which may wait for the whole GPU.
  if (loaded_.insert(entry).second) {
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(chip_.shared_bytes)),
          "loading its code");
  }
  if (!launching_) return;
  void* arguments[] = {const_cast<void*>(body)};
  check(cudaLaunchKernel(entry, dim3(grid.blocks), dim3(grid.threads), arguments, grid.shared_bytes,
                         gpu_.compute()),
        "launching it");
}

TensorMap GpuQueue::tensor_map(const BoxedTensor& tensor) {
  constexpr int dimensions = 4;
  constexpr cuuint32_t box[] = {box_side, box_side, 1, 1}, every_element[] = {1, 1, 1, 1};
  cuuint64_t sizes[dimensions], stride_bytes[dimensions - 1];
  std::ranges::copy(tensor.sizes, sizes);
  std::ranges::transform(tensor.strides, stride_bytes,
                         [](Index stride) { return stride * size_of(DType::bf16); });
  CUtensorMap map;
  const CUresult status = cuTensorMapEncodeTiled(
      &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, dimensions, const_cast<void*>(tensor.data), sizes,
      stride_bytes, box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail("The driver refused a tensor map, with error {}.", static_cast<int>(status));
  }
  return std::bit_cast<TensorMap>(map);
}

bool GpuQueue::run_now(const std::function<void()>& work) {
  if (gpu_.capturing) return false;
  auto before = std::tuple(std::exchange(scratch_, {}), std::exchange(scratch_used_, 0),
                           std::exchange(launching_, true));
  work();
  // If a launch was refused, a library would otherwise take that error for its own.
  static_cast<void>(cudaGetLastError());
  std::tie(scratch_, scratch_used_, launching_) = std::move(before);
  return true;
}

void GpuQueue::copy_now(void* to, const void* from, Index bytes, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(to, from, bytes, kind, gpu_.compute()), "copying");
  while (!is_idle(gpu_.compute())) std::this_thread::yield();
}

void GpuQueue::write(const Tensor& device, const void* host) {
  copy_now(device.data(), host, device.bytes(), cudaMemcpyHostToDevice);
}

void GpuQueue::read(const Tensor& device, void* host) {
  copy_now(host, device.data(), device.bytes(), cudaMemcpyDeviceToHost);
}

void GpuQueue::report_fall_back(const std::string& message) { note_fall_back(message); }

bool GpuQueue::multiply(const GemmCall& call) {
  if (call.fused() && !features_.epilogues()) return false;
  if (blas_.prepare(call)) {
    if (launching_) blas_.multiply(call);
    return true;
  }
  if (!launching_ && !call.fused()) {
    note(fmt::format(
        "cuBLASLt has no algorithm for a {} x {} product, so Plait's own kernel does it.",
        call.d.columns, call.d.rows));
  }
  return false;
}

bool GpuQueue::can_attend(const AttentionCall& call) {
  if (features_.cudnn() == nullptr) return false;
  auto found = attention_plans_.find(call.graph);
  if (found == attention_plans_.end()) {
    AttentionPlan plan = build_attention(*features_.cudnn(), call.graph, most_workspace_);
    found = attention_plans_.emplace(call.graph, std::move(plan)).first;
    if (const std::string& refusal = found->second.refusal; !refusal.empty()) {
      note(fmt::format("Plait's own kernel does attention's {} pass. cuDNN does not, as {}",
                       call.graph.backward() ? "backward" : "forward", refusal));
    }
  }
  return found->second.refusal.empty();
}

void GpuQueue::attend(const AttentionCall& call) {
  const AttentionPlan& plan = attention_plans_.at(call.graph);
  void* workspace = reserve(plan.workspace_bytes);
  attend_in_slices(*this, call, plan.slices, [&](const AttentionCall& slice) {
    if (launching_) features_.cudnn()->attend(slice, workspace);
  });
}

}  // namespace plait::cuda
