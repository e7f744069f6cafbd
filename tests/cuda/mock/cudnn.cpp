// cuDNN's attention, with the limits and the workspace that tests/cuda/cudnn sees in the real one.

#include <cstring>
#include <set>

#include "kernels/cuda/runtime/modules.h"
#include "tests/cuda/emulator/libraries.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/mock/mock_cuda.h"

namespace plait::cuda {
namespace {

using mock::knobs;

class MockCudnn final : public AttentionLibrary {
 public:
  explicit MockCudnn(const CudnnRequest& request)
      : stream_(request.stream), deterministic_(request.deterministic) {}

  int version() const override { return knobs().cudnn_version; }

  Answer inspect(const AttentionGraph& graph) override {
    const auto [samples, heads, queries, width] = graph.shapes.at(Role::q).sizes;
    const Index keys = graph.shapes.at(Role::k).sizes[2];
    if (graph.backward() && width > 128) return {.refusal = "its heads are too wide"};
    if (graph.causal && graph.dropout > 0 && queries != keys) {
      return {.refusal = "causal dropout needs square scores"};
    }
    const Index scores = graph.backward() && deterministic_ ? samples * heads * queries * keys : 0;
    return {.workspace_bytes = std::max<Index>(1000, scores * knobs().cudnn_bytes_per_score)};
  }

  Answer build(const AttentionGraph& graph) override {
    built_.insert(graph);
    return inspect(graph);
  }

  void attend(const AttentionCall& call, void* workspace) override {
    if (!built_.contains(call.graph)) emulator::fault("a cuDNN graph was run without being built");
    for (const auto& [role, data] : call.data) {
      if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0) emulator::fault("an unaligned tensor");
    }
    ++knobs().cudnn_calls;
    mock::enqueue(stream_, [=, bytes = inspect(call.graph).workspace_bytes] {
      std::memset(workspace, 0xff, bytes);
      emulator::attend_as_cudnn(call);
    });
  }

 private:
  cudaStream_t stream_;
  bool deterministic_;
  std::set<AttentionGraph> built_;
};

const CudnnModule cudnn_module = {
    [] { return knobs().cudnn_version; },
    [](const CudnnRequest& request) -> std::unique_ptr<AttentionLibrary> {
      if (!knobs().cudnn_starts) fail("it does not start (CUDNN_STATUS_NOT_INITIALIZED)");
      return std::make_unique<MockCudnn>(request);
    }};

}  // namespace

// Here both modules are linked in.
const void* load_module(std::string_view name) {
  if (name == knobs().missing) fail("it does not load (lib{}.so: no such file)", name);
  if (name == CudnnModule::name) return &cudnn_module;
  return &plait_nccl;
}

}  // namespace plait::cuda
