#include "tests/plugin/deferred/device.h"

#include <algorithm>
#include <exception>
#include <map>
#include <set>
#include <vector>

#include "core/error.h"
#include "kernels/reference/reference.h"
#include "tests/plugin/deferred/memory.h"
#include "tests/plugin/deferred/streams.h"

namespace plait::deferred {
namespace {

// Starts and finishes transfers from a stream that all of a device's communicators share, so that
// they keep the order in which the program asked for them.
class StreamCommunicator final : public Communicator {
 public:
  StreamCommunicator(Device& device, Streams& streams, Stream stream, Memory& memory,
                     ProcessGroup& group)
      : device_(device),
        streams_(streams),
        stream_(stream),
        memory_(memory),
        group_(group.split(0, "device")),
        event_(device.create_event()) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }

  Ticket start(const Transfer& transfer) override {
    const Ticket ticket{next_ticket_++};
    device_.record(event_, Stream::compute);
    device_.wait(stream_, event_);
    streams_.enqueue(stream_, [=, this] {
      started_[ticket] = group_->start({.kind = transfer.kind,
                                        .input = memory_.find(transfer.input),
                                        .output = memory_.find(transfer.output),
                                        .peer = transfer.peer,
                                        .leaves = transfer.leaves,
                                        .runs = transfer.runs});
    });
    return ticket;
  }

  void finish(Ticket ticket) override {
    streams_.enqueue(stream_, [=, this] { group_->finish(started_.extract(ticket).mapped()); });
    device_.record(event_, stream_);
    device_.wait(Stream::compute, event_);
  }

 private:
  Device& device_;
  Streams& streams_;
  Stream stream_;
  Memory& memory_;
  std::unique_ptr<ProcessGroup> group_;
  Event event_;
  int next_ticket_ = 0;
  std::map<Ticket, Ticket> started_;  // The group's tickets, by ours.
};

std::vector<Index> shapes_of(const Kernel& kernel) {
  std::vector<Index> shapes = {static_cast<Index>(kernel.index())};
  for_each_tensor(kernel, [&](const Tensor& tensor, Access) {
    if (tensor.type == DType::bf16) fail("deferred: {} has a bf16 operand.", name_of(kernel));
    shapes.insert(shapes.end(), {tensor.rows, tensor.columns, tensor.stride});
  });
  return shapes;
}

class DeferredDevice final : public Device {
 public:
  explicit DeferredDevice(const Options& options) : options_(options), streams_(options.seed) {}

  const Capabilities& capabilities() const override { return capabilities_; }
  Index available_memory() const override { return (Index{1} << 30) - memory_.used(); }
  Index available_host_memory() const override { return Index{1} << 28; }
  Index peak_memory() const override { return memory_.peak(); }

  std::shared_ptr<void> allocate(Index bytes) override {
    if (streams_.capturing()) fail("deferred: memory cannot be allocated during a capture.");
    return {memory_.allocate(bytes), [this](void* address) {
              finish_before_freeing();
              memory_.free(address);
            }};
  }

  std::shared_ptr<void> allocate_host(Index bytes) override {
    auto contents = std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xff});
    return {contents->data(), [this, contents](void*) { finish_before_freeing(); }};
  }

  void upload(const void* host, void* device, Index bytes, Stream stream) override {
    streams_.enqueue(stream, [=, this] {
      std::copy_n(static_cast<const std::byte*>(host), bytes, memory_.find(device, bytes));
    });
  }

  void download(const void* device, void* host, Index bytes, Stream stream) override {
    streams_.enqueue(stream, [=, this] {
      std::copy_n(memory_.find(device, bytes), bytes, static_cast<std::byte*>(host));
    });
  }

  void prepare(const Kernel& kernel) override { prepared_.insert(shapes_of(kernel)); }

  void launch(const Kernel& kernel) override {
    if (!prepared_.contains(shapes_of(kernel)))
      fail("deferred: {} was not prepared.", name_of(kernel));
    streams_.enqueue(Stream::compute, [this, kernel] {
      Kernel on_host = kernel;
      for_each_tensor(on_host, [&](Tensor& tensor, Access) { tensor = memory_.find(tensor); });
      run_reference(on_host);
    });
  }

  Stream create_stream() override { return streams_.create_stream(); }
  Event create_event() override { return streams_.create_event(); }
  void record(Event event, Stream stream) override { streams_.record(event, stream); }
  bool idle(Stream stream) override { return streams_.idle(stream); }

  void wait(Stream stream, Event event) override {
    const bool skip =
        stream == Stream::compute ? options_.compute_skips_waits : options_.others_skip_waits;
    if (!skip) streams_.wait(stream, event);
  }

  std::unique_ptr<Communicator> connect(ProcessGroup& group) override {
    if (!options_.own_communicator) return nullptr;
    return std::make_unique<StreamCommunicator>(*this, streams_, transfers_, memory_, group);
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    return streams_.capture(enqueue);
  }

 private:
  // As on a GPU, freeing waits for the work that may use the memory.
  void finish_before_freeing() {
    if (std::uncaught_exceptions() == 0) streams_.drain();
  }

  Options options_;
  Capabilities capabilities_{.name = "deferred",
                             .description = "reference kernels on separate memory, run late",
                             .exact_kind = "reference"};
  Memory memory_;
  Streams streams_;
  Stream transfers_ = streams_.create_stream();
  std::set<std::vector<Index>> prepared_;
};

}  // namespace

std::unique_ptr<Device> open(const Options& options) {
  return std::make_unique<DeferredDevice>(options);
}

}  // namespace plait::deferred
