#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace plait {

// Which code the CPU device runs. An empty choice takes the best that this machine has.
struct CpuOptions {
  std::string instructions;          // amx_bf16, avx512_bf16, avx512, avx2 or portable.
  std::string products;              // Who computes large matrix products: plait, onednn or eigen.
  bool emulates_bf16_units = false;  // For tests, with avx2 or portable.
  bool assumes_amx = false;          // For tests that trap its instructions. Not with portable.
};

// The choices that work on this machine.
std::vector<std::string> usable_cpu_instructions();
std::vector<std::string> usable_cpu_products();

// Takes its options from PLAIT_CPU_INSTRUCTIONS and PLAIT_CPU_PRODUCTS.
std::unique_ptr<Device> open_cpu_device(const DeviceRequest& request);
std::unique_ptr<Device> open_cpu_device(const DeviceRequest& request, const CpuOptions& options);

}  // namespace plait
