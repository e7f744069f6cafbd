#pragma once

#include <cstdlib>
#include <vector>

#include "core/error.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/host/host_device.h"
#include "tests/cuda/emulator/libraries.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/emulator/tma.h"

namespace plait::cuda::emulator {

struct Installation {
  // Few multiprocessors, so that small cases make blocks loop. The least shared memory of any chip.
  Chip chip = {1, 99 << 10};
  bool cublas = true;
  bool cudnn_forward = false;
  bool cudnn_backward = false;
  std::uint64_t seed = 0;  // Of the schedule.
  bool exact = false;
  Planted planted = Planted::nothing;
  bool checks_first_use = true;  // Otherwise every kernel passes unseen.
};

// With the fewest multiprocessors that make a cluster.
constexpr Chip hopper_chip = {2, 227 << 10, 9, /*has_wgmma=*/true};

// The plug-in's dispatch and own kernels, on the emulator and on the libraries' documented meaning.
class EmulatedDevice : public HostDevice, Queue {
 public:
  // What has been asked of it.
  struct Counts {
    int launches = 0;
    int products = 0;
    int attentions = 0;
  };

  explicit EmulatedDevice(const Installation& installed = {})
      : HostDevice("emulated", "the CUDA kernels on a CPU", {.exact = installed.exact}, "emulated"),
        installed_(installed),
        machine_(installed.seed) {
    machine_.planted = installed.planted;
  }

  const Counts& counts() const { return counts_; }
  Index matrix_loads() const { return machine_.matrix_loads; }
  // Not those of the checks at first use.
  Index wgmmas() const { return machine_.wgmmas; }
  const std::vector<std::string>& fall_backs() const { return fall_backs_; }
  // Later launches have that fault, although the kernels that have run so far passed their checks.
  void plant(Planted planted) { machine_.planted = planted; }

  // Of the exact size, so that AddressSanitizer sees an overrun, and all NaN.
  std::shared_ptr<void> allocate(Index bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, alignment, bytes) != 0) fail("No memory for {} bytes.", bytes);
    return {std::memset(memory, 0xff, bytes), std::free};
  }

  void prepare(const Kernel& /*kernel*/) override {}
  void launch(const Kernel& kernel) override {
    enqueue(*this, kernel);
    scratch_.clear();
  }

 private:
  Chip chip() const override { return installed_.chip; }
  bool is_exact() const override { return installed_.exact; }
  void* reserve(Index bytes) override { return scratch_.emplace_back(allocate(bytes)).get(); }

  void run(const void* entry, const Grid& grid, const void* body) override {
    check_grid(chip(), grid);
    ++counts_.launches;
    machine_.run(entry, grid, body);
  }

  TensorMap tensor_map(const BoxedTensor& tensor) override {
    const std::optional<TensorMap> map = encode(tensor);
    if (!map) fail("The driver would refuse a tensor map.");
    return *map;
  }

  bool run_now(const std::function<void()>& work) override {
    const auto before = std::pair(counts_, machine_.wgmmas);
    if (installed_.checks_first_use) work();
    std::tie(counts_, machine_.wgmmas) = before;
    return true;
  }
  void write(const Tensor& device, const void* host) override {
    std::memcpy(device.data(), host, device.bytes());
  }
  void read(const Tensor& device, void* host) override {
    std::memcpy(host, device.data(), device.bytes());
  }
  void report_fall_back(const std::string& message) override { fall_backs_.push_back(message); }

  bool multiply(const GemmCall& call) override {
    if (!installed_.cublas) return false;
    ++counts_.products;
    multiply_as_cublas(call);
    return true;
  }

  bool can_attend(const AttentionCall& call) override {
    return call.graph.backward() ? installed_.cudnn_backward : installed_.cudnn_forward;
  }
  void attend(const AttentionCall& call) override {
    ++counts_.attentions;
    attend_as_cudnn(call);
  }

  Installation installed_;
  Machine machine_;
  Counts counts_;
  std::vector<std::string> fall_backs_;
  std::vector<std::shared_ptr<void>> scratch_;
};

}  // namespace plait::cuda::emulator
