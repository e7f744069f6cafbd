#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <cuda.h>

#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/emulator/tma.h"
#include "tests/cuda/mock/mock_cuda.h"
#include "tests/plugin/deferred/streams.h"

namespace plait::cuda::mock {
namespace {

constexpr int default_shared_bytes = 48 << 10;

int most_shared_bytes() { return knobs().hopper ? 227 << 10 : 99 << 10; }

using Calls = std::vector<std::function<void()>>;

// How much of each stream's work lies before some point.
using Progress = std::map<Stream, int>;

void merge(Progress& into, const Progress& other) {
  for (const auto& [stream, count] : other) into[stream] = std::max(into[stream], count);
}

// Streams join a capture by waiting for one of its events, and the first must wait for them all.
struct Capture {
  cudaStream_t origin;
  std::shared_ptr<Calls> calls = std::make_shared<Calls>();
  std::set<cudaStream_t> streams;
  std::set<cudaEvent_t> events;
};

struct Runtime {
  deferred::Streams streams{/*seed=*/1};
  emulator::Machine machine{/*seed=*/1};
  Event chain = streams.create_event();
  std::map<void*, Index> allocations;
  Index allocated = 0;
  std::map<const void*, int> shared_limits;
  Progress seen_by_host;
  std::optional<Capture> capture;
  std::set<cudaEvent_t> captured_events;  // Last recorded in a capture, so not yet in real time.
};

Runtime& runtime() {
  static Runtime instance;
  return instance;
}

bool is_capturing(cudaStream_t stream) {
  return runtime().capture && runtime().capture->streams.contains(stream);
}

void now_or_in_replay(cudaStream_t stream, std::function<void()> call) {
  if (!is_capturing(stream)) return call();
  runtime().capture->calls->push_back(std::move(call));
}

}  // namespace

Knobs& knobs() {
  static Knobs instance = [] {
    Knobs chosen;
    if (const char* gpus = std::getenv("PLAIT_MOCK_GPUS")) chosen.gpus = std::stoi(gpus);
    if (const char* missing = std::getenv("PLAIT_MOCK_MISSING")) chosen.missing = missing;
    chosen.hopper = std::getenv("PLAIT_MOCK_HOPPER") != nullptr;
    if (std::getenv("PLAIT_MOCK_FAULTY") != nullptr) chosen.planted = emulator::Planted::no_swizzle;
    return chosen;
  }();
  return instance;
}

void drain() { runtime().streams.drain(); }

std::weak_ptr<void> current_capture() {
  return runtime().capture ? runtime().capture->calls : nullptr;
}

}  // namespace plait::cuda::mock

using namespace plait;
using namespace plait::cuda;
using namespace plait::cuda::mock;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUstream_st {
  Stream id;
  Progress after;
};
struct CUevent_st {
  Event id;
  Progress after;
};
struct CUgraph_st {
  std::shared_ptr<Calls> calls;
};
struct CUgraphExec_st : CUgraph_st {};

Point mock::end_of(cudaStream_t stream) {
  return {static_cast<int>(stream->id), stream->after[stream->id]};
}

bool mock::follows(cudaStream_t stream, const Point& point) {
  const auto other = static_cast<Stream>(point.stream);
  return std::max(stream->after[other], runtime().seen_by_host[other]) >= point.count;
}

cudaError_t mock::enqueue(cudaStream_t stream, std::function<void()> work, bool chained) {
  // On a GPU this would run once, now, and be missing from every replay.
  if (runtime().capture && !is_capturing(stream)) emulator::fault("work escaped a capture");
  ++stream->after[stream->id];
  now_or_in_replay(stream, [id = stream->id, work = std::move(work), chained] {
    if (chained) runtime().streams.wait(id, runtime().chain);
    runtime().streams.enqueue(id, work);
    if (chained) runtime().streams.record(runtime().chain, id);
  });
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  static const std::map<cudaError_t, const char*> names = {
      {cudaErrorNoDevice, "no CUDA-capable device is detected"},
      {cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"},
      {cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work"},
      {cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream"}};
  return names.contains(error) ? names.at(error) : "invalid argument";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = knobs().gpus;
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "mock GPU", .uuid = {{static_cast<char>(knobs().first_gpu + device)}}};
  properties->major = knobs().major;
  properties->totalGlobalMem = knobs().memory;
  properties->multiProcessorCount = knobs().hopper ? 2 : 1;
  properties->sharedMemPerBlockOptin = most_shared_bytes();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  knobs().current_gpu = device;
  return device < knobs().gpus ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = knobs().memory;
  *free = knobs().memory - runtime().allocated;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (runtime().capture) return cudaErrorStreamCaptureUnsupported;
  const auto size = static_cast<Index>(bytes);
  if (runtime().allocated + size > knobs().memory || posix_memalign(memory, 256, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  std::memset(*memory, 0xff, bytes);
  runtime().allocated += runtime().allocations[*memory] = size;
  ++knobs().allocations;
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  if (knobs().nccl_stuck) emulator::fault("cudaFree would wait for ever for a transfer");
  drain();
  runtime().allocated -= runtime().allocations.extract(memory).mapped();
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  // The side that is said to be the device's must lie within one allocation.
  auto* start = static_cast<char*>(kind == cudaMemcpyHostToDevice ? to : const_cast<void*>(from));
  auto block = runtime().allocations.upper_bound(start);
  if (block == runtime().allocations.begin()) return cudaErrorInvalidValue;
  --block;
  if (start + bytes > static_cast<char*>(block->first) + block->second)
    return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  *stream = new CUstream_st{runtime().streams.create_stream()};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (runtime().capture) return cudaErrorStreamCaptureUnsupported;
  if (knobs().nccl_stuck || !runtime().streams.idle(stream->id)) return cudaErrorNotReady;
  merge(runtime().seen_by_host, stream->after);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{runtime().streams.create_event()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  runtime().captured_events.erase(event);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  runtime().captured_events.erase(event);
  if (is_capturing(stream)) {
    runtime().captured_events.insert(event);
    runtime().capture->events.insert(event);
  }
  event->after = stream->after;
  now_or_in_replay(stream, [e = event->id, s = stream->id] { runtime().streams.record(e, s); });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  auto& capture = runtime().capture;
  if (capture && capture->events.contains(event)) {
    capture->streams.insert(stream);
  } else if (is_capturing(stream)) {
    return cudaErrorStreamCaptureIsolation;
  } else if (runtime().captured_events.contains(event)) {
    return cudaErrorInvalidValue;
  }
  merge(stream->after, event->after);
  now_or_in_replay(stream, [e = event->id, s = stream->id] { runtime().streams.wait(s, e); });
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* entry, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > most_shared_bytes()) {
    return cudaErrorInvalidValue;
  }
  ++knobs().loads;
  runtime().shared_limits[entry] = value;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* entry, dim3 blocks, dim3 threads, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const Grid grid = {blocks.x, static_cast<int>(threads.x), static_cast<Index>(shared_bytes)};
  const int limit = runtime().shared_limits.try_emplace(entry, default_shared_bytes).first->second;
  const std::size_t bytes = static_cast<const HostEntry*>(entry)->body_bytes;
  if (grid.shared_bytes > limit || bytes > 4096) return cudaErrorInvalidValue;
  std::vector<TensorMap> body(divide_up(bytes, sizeof(TensorMap)));  // Nothing is more aligned.
  std::memcpy(body.data(), arguments[0], bytes);
  return enqueue(stream, [=, planted = knobs().planted] {
    runtime().machine.planted = planted;
    runtime().machine.run(entry, grid, body.data());
    knobs().wgmmas += std::exchange(runtime().machine.wgmmas, 0);
  });
}

// Only for the boxes that the emulator knows.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t dimensions,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* stride_bytes,
                                const cuuint32_t* box, const cuuint32_t* element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || dimensions != 4 ||
      !std::ranges::equal(std::span(box, 4), std::array{64U, 64U, 1U, 1U}) ||
      std::count(element_strides, element_strides + 4, 1) != 4 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  BoxedTensor tensor = {data};
  std::copy_n(sizes, 4, tensor.sizes);
  std::transform(stride_bytes, stride_bytes + 3, tensor.strides, [](auto n) { return n / 2; });
  const std::optional<TensorMap> encoded = emulator::encode(tensor);
  if (!encoded || knobs().refuses_tensor_maps) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(map, &*encoded, sizeof *map);
  return CUDA_SUCCESS;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (runtime().capture) return cudaErrorIllegalState;
  runtime().capture = {.origin = stream, .streams = {stream}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Capture capture = *std::exchange(runtime().capture, std::nullopt);
  *graph = nullptr;
  if (stream != capture.origin) return cudaErrorStreamCaptureUnmatched;
  for (cudaStream_t other : capture.streams) {
    if (stream->after[other->id] < other->after[other->id]) return cudaErrorStreamCaptureUnjoined;
  }
  *graph = new CUgraph_st{capture.calls};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  for (const auto& call : *executable->calls) call();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
