#include "parallel/ranks/connect.h"

#include <algorithm>
#include <exception>
#include <vector>

namespace plait {
namespace {

// Moves a device's tensors by way of host memory: download, transfer on the process group, upload.
// It serves devices without a communicator of their own, and ranks that share a GPU.
//
// The host waits in `start` for the input, since the group's transfers must begin in order. The
// transfer then overlaps with later kernels, and the upload with earlier ones.
class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Device& device, ProcessGroup& group) : device_(device), group_(group) {}
  StagedCommunicator(const StagedCommunicator&) = delete;
  StagedCommunicator& operator=(const StagedCommunicator&) = delete;

  ~StagedCommunicator() override {
    // An upload may still be reading a slot. After an error the device may never be idle.
    if (std::uncaught_exceptions() > 0) return;
    group_.wait_until([&] { return device_.idle(copies_); }, "the last copy to the device");
  }

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  void prepare(const Transfer& transfer) override {
    const int index = find_slot(transfer);
    group_.prepare(on_host(transfer, slots_[index]));
  }

  Ticket start(const Transfer& transfer) override {
    const int index = find_slot(transfer);
    Slot& slot = slots_[index];
    const Transfer host = on_host(transfer, slot);

    device_.record(computed_, Stream::compute);
    device_.wait(copies_, computed_);
    for_each_moved(transfer, [&](const Tensor& sent, const Tensor& /*received*/) {
      if (sent.bytes() == 0) return;
      const auto offset = sent.address - transfer.input.address;
      device_.download(sent.data(), host.input.data<std::byte>() + offset, sent.bytes(), copies_);
    });
    // A receive waits too: the slot's last upload may still be reading it.
    group_.wait_until([&] { return device_.idle(copies_); }, "a copy from the device");

    slot.busy = true;
    slot.transfer = transfer;
    slot.ticket = group_.start(host);
    return Ticket{index};
  }

  void finish(Ticket ticket) override {
    Slot& slot = slots_[static_cast<int>(ticket)];
    group_.finish(slot.ticket);
    slot.busy = false;
    const Tensor host_output = on_host(slot.transfer, slot).output;
    for_each_moved(slot.transfer, [&](const Tensor& /*sent*/, const Tensor& received) {
      if (received.bytes() == 0) return;
      const auto offset = received.address - slot.transfer.output.address;
      device_.upload(host_output.data<std::byte>() + offset, received.data(), received.bytes(),
                     copies_);
    });
    device_.record(uploaded_, copies_);
    device_.wait(Stream::compute, uploaded_);
  }

 private:
  // Host memory for one transfer in flight.
  struct Slot {
    std::shared_ptr<void> memory;
    Index bytes = 0;
    bool busy = false;
    Ticket ticket{};    // The group's.
    Transfer transfer;  // With the device's tensors.
  };

  static bool works_in_place(const Transfer& transfer) {
    return transfer.kind != Transfer::Kind::all_to_all && !transfer.is_routed();
  }

  // Calls visit(sent, received) with the parts of the input that leave, and those of the output
  // that arrive.
  template <class Visit>
  void for_each_moved(const Transfer& transfer, const Visit& visit) const {
    if (!transfer.is_routed()) return visit(transfer.input, transfer.output);
    for (int peer = 0; peer < size(); ++peer) transfer.for_each_run(rank(), peer, visit);
  }

  // The smallest idle slot that is large enough, or a new one. How many transfers overlap shows
  // only when they run, so the first step may still add slots.
  int find_slot(const Transfer& transfer) {
    const Index in = transfer.input.bytes();
    const Index out = transfer.output.bytes();
    const Index bytes = std::max<Index>(1, works_in_place(transfer) ? std::max(in, out) : in + out);
    int best = -1;
    for (int index = 0; index < std::ssize(slots_); ++index) {
      const Slot& slot = slots_[index];
      if (!slot.busy && slot.bytes >= bytes && (best < 0 || slot.bytes < slots_[best].bytes)) {
        best = index;
      }
    }
    if (best >= 0) return best;
    slots_.push_back({.memory = device_.allocate_host(bytes), .bytes = bytes});
    return static_cast<int>(slots_.size()) - 1;
  }

  // `transfer` with its tensors in the slot's memory.
  Transfer on_host(const Transfer& transfer, const Slot& slot) const {
    Transfer host = transfer;
    host.input.address = host.output.address = reinterpret_cast<std::uintptr_t>(slot.memory.get());
    const auto own_part = [&](const Tensor& whole) {
      return transfer.part(whole, size(), rank()).address;
    };
    if (host.kind == Transfer::Kind::reduce_scatter) host.output.address = own_part(host.input);
    if (host.kind == Transfer::Kind::all_gather) host.input.address = own_part(host.output);
    if (!works_in_place(host)) host.output.address += host.input.bytes();
    return host;
  }

  Device& device_;
  ProcessGroup& group_;
  Stream copies_ = device_.create_stream();
  Event computed_ = device_.create_event();
  Event uploaded_ = device_.create_event();
  std::vector<Slot> slots_;
};

}  // namespace

std::shared_ptr<Communicator> connect(Device& device, ProcessGroup& group) {
  if (device.capabilities().host_memory) return {&group, [](Communicator* /*borrowed*/) {}};
  if (std::unique_ptr<Communicator> own = device.connect(group)) return own;
  return std::make_shared<StagedCommunicator>(device, group);
}

bool can_capture(const Communicator& communicator) {
  return dynamic_cast<const ProcessGroup*>(&communicator) == nullptr &&
         dynamic_cast<const StagedCommunicator*>(&communicator) == nullptr;
}

}  // namespace plait
