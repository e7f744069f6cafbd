#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/communicator.h"
#include "core/kernel.h"

namespace plait {

// A queue of work that runs in order, and apart from the host and from other streams.
enum class Stream : std::int32_t { compute = 0 };

// A point in a stream that another stream can wait for. It can be recorded again and again.
enum class Event : std::int32_t {};

struct Capabilities {
  std::string name;          // As `train.device` spells it.
  std::string description;   // For people: the chip, and the kernels chosen for it.
  bool host_memory = false;  // Its memory is the host's, and its work is done when a call returns.
  bool bf16 = false;
  bool fast_bf16 = false;  // Makes bf16 the default precision. A CPU leaves it unset.
  bool fp8 = false;        // It has the kernels of core/kernels/fp8.h.
  // In the exact mode, devices of one kind give the same bits. Empty unless it is in that mode.
  std::string exact_kind;
};

// What a rank asks of a device when it opens one.
struct DeviceRequest {
  int local_rank = 0;  // Among the ranks of this host.
  int local_ranks = 1;
  int threads = 1;
  bool deterministic = true;
  // An element of a result may depend only on its own row's, column's or head's operands: not on
  // their number, place or alignment, nor on the threads. Sums over rows are exempt unless they
  // have a grid. In fp32, a bias, dropout or residual inside a kernel rounds as it would on its
  // own.
  bool exact = false;
};

// Everything that an accelerator has to provide. Not stable between versions of Plait.
class Device {
 public:
  static constexpr Index alignment = 256;

  virtual ~Device() = default;

  virtual const Capabilities& capabilities() const = 0;
  // Collective. Called before any work, once all ranks have opened this kind of device: the place
  // to learn which ranks share a chip, and to agree on optional libraries.
  virtual void join(ProcessGroup& /*world*/) {}
  // What this rank can still allocate, given the others that share the memory.
  virtual Index available_memory() const = 0;
  // The same of the host's memory, for `allocate_host`.
  virtual Index available_host_memory() const = 0;
  // The measured high-water mark of this rank's use.
  virtual Index peak_memory() const = 0;

  // Uninitialised memory, aligned to `alignment`. It must be freed before the device is.
  virtual std::shared_ptr<void> allocate(Index bytes) = 0;
  // Host memory that this device copies to and from at full speed.
  virtual std::shared_ptr<void> allocate_host(Index bytes) = 0;

  // The host's side must stay as it is until the stream has got past the copy.
  virtual void upload(const void* host, void* device, Index bytes, Stream stream) = 0;
  virtual void download(const void* device, void* host, Index bytes, Stream stream) = 0;

  // Called for each kernel of a program before it first runs: the place to choose algorithms and
  // grow workspaces, so that a step allocates nothing.
  virtual void prepare(const Kernel& kernel) = 0;
  // Puts a prepared kernel on the compute stream.
  virtual void launch(const Kernel& kernel) = 0;

  virtual Stream create_stream() = 0;
  virtual Event create_event() = 0;
  virtual void record(Event event, Stream stream) = 0;
  // Holds `stream` back until the latest `record` of `event` has been reached.
  virtual void wait(Stream stream, Event event) = 0;
  // Whether all the stream's work is done. The host waits by asking, so that it keeps its deadline.
  virtual bool idle(Stream stream) = 0;

  // Collective. The device's own communicator for `group`, which outlives it. If all ranks return
  // none, their transfers go through host memory.
  virtual std::unique_ptr<Communicator> connect(ProcessGroup& /*group*/) { return nullptr; }

  // Records the launches and the own communicators' transfers that `enqueue` makes, without running
  // them, and returns a function that replays them. Empty, and `enqueue` is not called, if the
  // device cannot.
  virtual std::function<void()> capture(const std::function<void()>& /*enqueue*/) { return {}; }
};

}  // namespace plait
