#pragma once

#include <cstring>
#include <string>
#include <utility>

#include "core/device.h"
#include "kernels/host/memory.h"

namespace plait {

// All of a device but its kernels, for one that computes in host memory as it is called.
class HostDevice : public Device {
 public:
  // `exact_kind` is empty for a device that has no exact mode.
  HostDevice(std::string name, std::string description, const DeviceRequest& request,
             const std::string& exact_kind = "")
      : capabilities_{.name = std::move(name),
                      .description = std::move(description),
                      .host_memory = true,
                      .bf16 = true,
                      .fp8 = true,
                      .exact_kind = request.exact ? exact_kind : ""},
        local_ranks_(request.local_ranks) {}

  const Capabilities& capabilities() const override { return capabilities_; }
  Index available_memory() const override { return available_host_memory(); }
  Index available_host_memory() const override {
    return plait::available_host_memory() / local_ranks_;
  }
  Index peak_memory() const override { return peak_resident_memory(); }

  std::shared_ptr<void> allocate(Index bytes) override { return allocate_aligned(bytes); }
  std::shared_ptr<void> allocate_host(Index bytes) override { return allocate_aligned(bytes); }

  void upload(const void* host, void* device, Index bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memcpy(device, host, bytes);
  }
  void download(const void* device, void* host, Index bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memcpy(host, device, bytes);
  }

  Stream create_stream() override { return Stream{++handles_}; }
  Event create_event() override { return Event{++handles_}; }
  void record(Event /*event*/, Stream /*stream*/) override {}
  void wait(Stream /*stream*/, Event /*event*/) override {}
  bool idle(Stream /*stream*/) override { return true; }

 private:
  Capabilities capabilities_;
  int local_ranks_;
  std::int32_t handles_ = 0;
};

}  // namespace plait
