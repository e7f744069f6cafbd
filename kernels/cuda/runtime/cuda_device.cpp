#include "kernels/cuda/runtime/cuda_device.h"

#include <cstdlib>
#include <set>
#include <sstream>

#include "core/units.h"
#include "kernels/cuda/runtime/gpu_queue.h"
#include "kernels/cuda/runtime/nccl_communicator.h"

namespace plait::cuda {
namespace {

// The optional parts: those that were built, less those that PLAIT_CUDA_DISABLE names.
struct Parts {
  bool cudnn = PLAIT_HAS_CUDNN;
  bool nccl = PLAIT_HAS_NCCL;
  bool graphs = true;
};

Parts enabled_parts() {
  Parts parts;
  const char* variable = std::getenv("PLAIT_CUDA_DISABLE");
  std::istringstream names(variable == nullptr ? "" : variable);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "cudnn") {
      parts.cudnn = false;
    } else if (name == "nccl") {
      parts.nccl = false;
    } else if (name == "graphs") {
      parts.graphs = false;
    } else {
      // Not a refusal, which `auto` would answer by training on the CPU.
      fail("PLAIT_CUDA_DISABLE has '{}'. Use cudnn, nccl or graphs, with commas between.", name);
    }
  }
  return parts;
}

struct Choice {
  cudaDeviceProp properties = {};
  int index = 0;
  int sharers = 1;  // The ranks that use this GPU.
};

Choice choose_gpu(const DeviceRequest& request) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    refuse("no GPU was found (CUDA says: {}).", cudaGetErrorString(status));
  }
  Choice choice = {.index = request.local_rank % count};
  // Job schedulers show each rank only its own GPU.
  if (count > 1 || std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) {
    choice.sharers = static_cast<int>(deal(request.local_ranks, count, choice.index).size());
  }
  const cudaDeviceProp& gpu = choice.properties;
  check(cudaGetDeviceProperties(&choice.properties, choice.index), "asking about the GPU");
  if (gpu.major < 8) {
    refuse("the {} has compute capability {}.{}, and Plait needs 8.0 or later.", gpu.name,
           gpu.major, gpu.minor);
  }
  check(cudaSetDevice(choice.index), "opening the GPU");
  return choice;
}

std::string name_of(const AttentionLibrary& library) {
  const int version = library.version();
  return fmt::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

class CudaDevice final : public Device {
 public:
  CudaDevice(const DeviceRequest& request, const Parts& parts, const Choice& choice)
      : parts_(parts), choice_(choice) {
    const cudaDeviceProp& properties = choice.properties;
    std::unique_ptr<AttentionLibrary> library;
#if PLAIT_HAS_CUDNN
    if (parts.cudnn) library = open_cudnn(gpu_->compute(), request.deterministic, most_workspace());
#endif
    capabilities_ = {
        .name = "cuda",
        .description = fmt::format(
            "GPU {}, {} (sm_{}{}, {}); bf16 flash attention by {}Plait's tensor-core kernel; "
            "transfers by {}",
            choice.index, properties.name, properties.major, properties.minor,
            format_bytes(properties.totalGlobalMem),
            library ? name_of(*library) + " where it applies, else " : "",
            parts.nccl && choice.sharers == 1 ? "NCCL" : "the host"),
        .bf16 = true,
        .fast_bf16 = true};
    const Chip chip = {properties.multiProcessorCount,
                       static_cast<Index>(properties.sharedMemPerBlockOptin), properties.major};
    queue_ = std::make_unique<GpuQueue>(*gpu_, chip, std::move(library), request.local_rank == 0);
  }

  const Capabilities& capabilities() const override { return capabilities_; }

  Index available_memory() const override {
    // For the libraries' code and NCCL's buffers, which come after the program's memory.
    constexpr Index margin = Index{1} << 30;
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    const Index own_share = static_cast<Index>(total) / choice_.sharers - gpu_->allocated_bytes();
    return std::max<Index>(0, std::min<Index>(free, own_share) - margin - most_workspace());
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
    streams_.push_back(make_stream(/*urgent=*/true));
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
    // Second, because a failed transfer may also end, and leave wrong numbers.
    for (Link* link : gpu_->links) link->check_health();
    return done;
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    // NCCL refuses two ranks on one GPU. A rank that cannot use it sends no identity at all.
    const cudaUUID_t& id = choice_.properties.uuid;
    const bool able = parts_.nccl && choice_.sharers == 1;
    const std::vector<std::string> ids = group.exchange({id.bytes, able ? sizeof id.bytes : 0});
    const std::set<std::string> distinct(ids.begin(), ids.end());
    if (distinct.size() < ids.size() || distinct.contains("")) return nullptr;
#if PLAIT_HAS_NCCL
    return connect_nccl(gpu_, group);
#else
    return nullptr;
#endif
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    if (!parts_.graphs) return {};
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
  Index most_workspace() const {
    return static_cast<Index>(choice_.properties.totalGlobalMem) / choice_.sharers / 32;
  }
  cudaStream_t of(Stream stream) const {
    if (stream == Stream::compute) return gpu_->compute();
    return streams_[static_cast<int>(stream) - 1].get();
  }
  cudaEvent_t of(Event event) const { return events_[static_cast<int>(event)].get(); }

  Parts parts_;
  Choice choice_;
  Capabilities capabilities_;
  std::shared_ptr<Gpu> gpu_ = std::make_shared<Gpu>();
  std::unique_ptr<GpuQueue> queue_;
  std::vector<OwnedStream> streams_;
  std::vector<OwnedEvent> events_;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DeviceRequest& request) {
  const Parts parts = enabled_parts();
  return std::make_unique<CudaDevice>(request, parts, choose_gpu(request));
}

}  // namespace plait::cuda
