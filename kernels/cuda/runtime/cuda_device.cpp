#include "kernels/cuda/runtime/cuda_device.h"

#include "core/units.h"
#include "kernels/cuda/calls/nccl_settings.h"
#include "kernels/cuda/runtime/gpu_queue.h"
#include "kernels/cuda/runtime/optional_features.h"
#include "kernels/host/memory.h"
#include "kernels/plugin.h"

namespace plait::cuda {
namespace {

struct Choice {
  cudaDeviceProp properties = {};
  int index = 0;
};

Choice choose_gpu(const DeviceRequest& request) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    refuse("no GPU was found (CUDA says: {}).", cudaGetErrorString(status));
  }
  Choice choice = {.index = request.local_rank % count};
  const cudaDeviceProp& gpu = choice.properties;
  check(cudaGetDeviceProperties(&choice.properties, choice.index), "asking about the GPU");
  if (gpu.major < 8) {
    refuse("the {} has compute capability {}.{}, and Plait needs 8.0 or later.", gpu.name,
           gpu.major, gpu.minor);
  }
  check(cudaSetDevice(choice.index), "opening the GPU");
  return choice;
}

// Code for sm_90a runs on no other chip, and ours needs nearly all of its shared memory.
bool is_hopper(const cudaDeviceProp& gpu) {
  return gpu.major == 9 && gpu.minor == 0 && gpu.sharedMemPerBlockOptin >= 227 << 10;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const DeviceRequest& request, const Choice& choice)
      : choice_(choice),
        local_ranks_(request.local_ranks),
        features_({.sm_version = 10 * choice.properties.major + choice.properties.minor,
                   .deterministic = request.deterministic,
                   .stream = gpu_->compute()},
                  is_hopper(choice.properties)) {
    const cudaDeviceProp& properties = choice.properties;
    const Chip chip = {properties.multiProcessorCount,
                       static_cast<Index>(properties.sharedMemPerBlockOptin), properties.major};
    capabilities_.fp8 = is_hopper(properties) && has_block_scales();
    queue_ =
        std::make_unique<GpuQueue>(*gpu_, chip, features_, request.local_rank == 0, request.exact);
    use_features();
  }

  const Capabilities& capabilities() const override { return capabilities_; }

  // A GPU's index means nothing to another rank, which a job scheduler may show other GPUs.
  void join(ProcessGroup& world) override {
    const cudaUUID_t& id = choice_.properties.uuid;
    const std::string uuid(id.bytes, sizeof id.bytes);
    sharers_ = std::ranges::count(world.exchange(uuid), uuid);
    features_.agree(world, uuid);
    use_features();
  }

  Index available_memory() const override {
    // For the libraries' code and NCCL's buffers, which come after the program's memory.
    constexpr Index margin = Index{1} << 30;
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    const Index own_share = static_cast<Index>(total) / sharers_ - gpu_->allocated_bytes();
    return std::max<Index>(0, std::min<Index>(free, own_share) - margin - most_workspace());
  }
  Index available_host_memory() const override {
    return plait::available_host_memory() / local_ranks_;
  }
  Index peak_memory() const override { return gpu_->peak_bytes(); }

  std::shared_ptr<void> allocate(Index bytes) override { return gpu_->allocate(bytes); }
  std::shared_ptr<void> allocate_host(Index bytes) override { return gpu_->allocate_host(bytes); }

  void upload(const void* host, void* device, Index bytes, Stream stream) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, of(stream)), "uploading");
  }
  void download(const void* device, void* host, Index bytes, Stream stream) override {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, of(stream)), "downloading");
  }

  void prepare(const Kernel& kernel) override { queue_->prepare(kernel); }
  void launch(const Kernel& kernel) override { queue_->launch(kernel); }

  Stream create_stream() override {
    streams_.push_back(make_stream(/*high_priority=*/true));
    return static_cast<Stream>(streams_.size());
  }
  Event create_event() override {
    events_.push_back(make_event());
    return static_cast<Event>(events_.size() - 1);
  }
  void record(Event event, Stream stream) override {
    check(cudaEventRecord(of(event), of(stream)), "recording an event");
  }
  void wait(Stream stream, Event event) override {
    check(cudaStreamWaitEvent(of(stream), of(event), 0), "waiting for an event");
  }
  bool idle(Stream stream) override {
    const bool done = is_idle(of(stream));
    // After the query, because a failed transfer may also end, and leave wrong numbers.
    for (Link* link : gpu_->links) link->check_health();
    return done;
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    return features_.nccl() == nullptr ? nullptr : features_.nccl()->connect(gpu_, group);
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    if (!features_.graphs()) return {};
    const auto graph = std::make_shared<Graph>(Graph{.scratch = queue_->scratch_memory()});
    // Other threads, such as NCCL's and MPI's, may go on calling CUDA.
    check(cudaStreamBeginCapture(gpu_->compute(), cudaStreamCaptureModeThreadLocal),
          "starting to capture a graph");
    gpu_->capturing = graph;
    std::exception_ptr failure;
    try {
      enqueue();
    } catch (...) {
      failure = std::current_exception();
    }
    gpu_->capturing = nullptr;
    cudaGraph_t recorded = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(gpu_->compute(), &recorded);
    const Owned<cudaGraph_t, cudaGraphDestroy> owner(recorded);
    if (failure) std::rethrow_exception(failure);
    check(ended, "capturing a graph (PLAIT_CUDA_DISABLE=graphs does without)");

    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, recorded, cudaGraphInstantiateFlagUseNodePriority),
          "building a graph (PLAIT_CUDA_DISABLE=graphs does without)");
    graph->executable.reset(executable);
    return [gpu = gpu_, graph] {
      if (!graph->executable) fail("A graph cannot be replayed once its communicator has closed.");
      check(cudaGraphLaunch(graph->executable.get(), gpu->compute()), "replaying a graph");
    };
  }

 private:
  void use_features() {
    queue_->use_features(most_workspace());
    const cudaDeviceProp& gpu = choice_.properties;
    // Tensor cores of different generations round differently, and so do the two attention kernels.
    if (queue_->is_exact()) {
      capabilities_.exact_kind =
          fmt::format("sm_{}{}{}", gpu.major, gpu.minor, features_.hopper() ? "a" : "");
    }
    capabilities_.description =
        fmt::format("GPU {}, {} (sm_{}{}, {}); {}", choice_.index, gpu.name, gpu.major, gpu.minor,
                    format_bytes(gpu.totalGlobalMem), features_.description());
  }

  Index most_workspace() const {
    return workspace_cap(static_cast<Index>(choice_.properties.totalGlobalMem) / sharers_);
  }
  cudaStream_t of(Stream stream) const {
    if (stream == Stream::compute) return gpu_->compute();
    return streams_[static_cast<int>(stream) - 1].get();
  }
  cudaEvent_t of(Event event) const { return events_[static_cast<int>(event)].get(); }

  Choice choice_;
  int local_ranks_;
  Index sharers_ = 1;  // The ranks that use this GPU.
  Capabilities capabilities_ = {.name = "cuda", .bf16 = true, .fast_bf16 = true};
  std::shared_ptr<Gpu> gpu_ = std::make_shared<Gpu>();
  OptionalFeatures features_;
  std::unique_ptr<GpuQueue> queue_;
  std::vector<OwnedStream> streams_;
  std::vector<OwnedEvent> events_;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DeviceRequest& request) {
  // First, because CUDA starts threads, and they may read the environment.
  set_nccl_defaults();
  return std::make_unique<CudaDevice>(request, choose_gpu(request));
}

}  // namespace plait::cuda

const plait::Plugin* plait_plugin() {
  static const plait::Plugin plugin{.open = plait::cuda::open_cuda_device};
  return &plugin;
}
