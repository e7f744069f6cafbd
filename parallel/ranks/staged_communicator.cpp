#include "parallel/ranks/staged_communicator.h"

#include <algorithm>
#include <exception>

namespace plait {

StagedCommunicator::StagedCommunicator(Device& device, ProcessGroup& group)
    : device_(device),
      group_(group),
      copies_(device.create_stream()),
      computed_(device.create_event()),
      uploaded_(device.create_event()) {}

StagedCommunicator::~StagedCommunicator() {
  // An upload may still be reading a slot. After an error the device may never be idle.
  if (std::uncaught_exceptions() > 0) return;
  group_.wait_until([&] { return device_.idle(copies_); }, "the last copy to the device");
}

// The smallest idle slot that is large enough, or a new one. How many transfers overlap shows only
// when they run, so the first step may still add slots.
int StagedCommunicator::find_slot(const Transfer& transfer) {
  const Index copies = transfer.kind == Transfer::Kind::all_to_all ? 2 : 1;
  const Index bytes =
      copies * std::max({transfer.input.bytes(), transfer.output.bytes(), Index{1}});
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

// The same transfer, in the slot's memory. It works in place there, unless it is an all-to-all.
Transfer StagedCommunicator::on_host(const Transfer& transfer, const Slot& slot) const {
  Transfer host = transfer;
  host.input.address = host.output.address = reinterpret_cast<std::uintptr_t>(slot.memory.get());
  const auto own_part = [&](const Tensor& whole) {
    return transfer.part(whole, size(), rank()).address;
  };
  if (host.kind == Transfer::Kind::reduce_scatter) host.output.address = own_part(host.input);
  if (host.kind == Transfer::Kind::all_gather) host.input.address = own_part(host.output);
  if (host.kind == Transfer::Kind::all_to_all) host.output.address += host.input.bytes();
  return host;
}

void StagedCommunicator::prepare(const Transfer& transfer) {
  const int index = find_slot(transfer);
  group_.prepare(on_host(transfer, slots_[index]));
}

Ticket StagedCommunicator::start(const Transfer& transfer) {
  const int index = find_slot(transfer);
  Slot& slot = slots_[index];
  const Transfer host = on_host(transfer, slot);

  device_.record(computed_, Stream::compute);
  device_.wait(copies_, computed_);
  if (host.input.bytes() > 0) {
    device_.download(transfer.input.data(), host.input.data(), host.input.bytes(), copies_);
  }
  // A receive waits too: the slot's last upload may still be reading it.
  group_.wait_until([&] { return device_.idle(copies_); }, "a copy from the device");

  slot.busy = true;
  slot.host_output = host.output;
  slot.device_output = transfer.output;
  slot.ticket = group_.start(host);
  return Ticket{index};
}

void StagedCommunicator::finish(Ticket ticket) {
  Slot& slot = slots_[static_cast<int>(ticket)];
  group_.finish(slot.ticket);
  slot.busy = false;
  if (slot.host_output.bytes() == 0) return;
  device_.upload(slot.host_output.data(), slot.device_output.data(), slot.host_output.bytes(),
                 copies_);
  device_.record(uploaded_, copies_);
  device_.wait(Stream::compute, uploaded_);
}

}  // namespace plait
