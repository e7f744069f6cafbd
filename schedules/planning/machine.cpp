#include "schedules/planning/machine.h"

#include <algorithm>

#include "core/error.h"

namespace plait {
namespace {

// The speeds are NVIDIA's peak figures for the SXM parts, each way and without sparsity, with one
// InfiniBand port per GPU. The rest are round guesses.
Machine a100(DType precision) {
  return {.name = "a100",
          .hardware = Hardware::accelerator,
          .precision = precision,
          .ranks_per_host = 8,
          .memory_bytes = 80'000'000'000,  // Of 80 GiB, less what the device keeps back.
          .runtime_bytes = 64'000'000,
          .host_memory_bytes = 250'000'000'000,
          .flops_per_s = precision == DType::f32 ? 19.5e12 : 312e12,
          .memory_bytes_per_s = 2039e9,
          .link = {300e9, 5e-6},
          .network = {25e9, 10e-6},
          .host_link = {32e9, 5e-6},
          .efficiency = 0.75,
          .launch_s = 3e-6,
          .tile = 128};
}

Machine h100(DType precision) {
  Machine machine = a100(precision);
  machine.name = "h100";
  // A prototype of the product had 405, 470 and 530 TFLOP/s at leaves of 128, 256 and 512, beside
  // 680.
  machine.leaf_terms = 100;
  machine.flops_per_s = precision == DType::f32 ? 67e12 : 989e12;
  machine.fp8_speedup = 1130.0 / 680;  // As cuBLASLt has been measured.
  machine.host_link.bytes_per_s = 64e9;
  machine.memory_bytes_per_s = 3350e9;
  machine.link.bytes_per_s = 450e9;
  machine.network.bytes_per_s = 50e9;
  return machine;
}

Machine h200(DType precision) {
  Machine machine = h100(precision);
  machine.name = "h200";
  machine.memory_bytes = 141'000'000'000;
  machine.memory_bytes_per_s = 4800e9;
  return machine;
}

Machine b200(DType precision) {
  Machine machine = h100(precision);
  machine.name = "b200";
  machine.memory_bytes = 180'000'000'000;
  machine.flops_per_s = precision == DType::f32 ? 80e12 : 2250e12;
  machine.fp8_speedup = 0;
  machine.memory_bytes_per_s = 8000e9;
  machine.link.bytes_per_s = 900e9;
  return machine;
}

// These three talk to each other over PCIe too, and their hosts over 100 Gb Ethernet. Their memory
// is the whole card's, and their products' speed that with sums in fp32.
Machine l40s(DType precision) {
  Machine machine = a100(precision);
  machine.name = "l40s";
  machine.memory_bytes = Index{46068} << 20;
  machine.keeps_memory_back = true;
  machine.host_memory_bytes = 128'000'000'000;
  machine.flops_per_s = precision == DType::f32 ? 91.6e12 : 362e12;
  machine.memory_bytes_per_s = 864e9;
  machine.link = machine.host_link;
  machine.network.bytes_per_s = 12.5e9 / machine.ranks_per_host;
  return machine;
}

Machine rtx4090(DType precision) {
  Machine machine = l40s(precision);
  machine.name = "rtx4090";
  machine.memory_bytes = Index{24564} << 20;
  machine.host_memory_bytes = 64'000'000'000;
  machine.flops_per_s = precision == DType::f32 ? 82.6e12 : 165e12;
  machine.memory_bytes_per_s = 1008e9;
  return machine;
}

Machine rtx5090(DType precision) {
  Machine machine = rtx4090(precision);
  machine.name = "rtx5090";
  machine.memory_bytes = Index{32607} << 20;
  machine.flops_per_s = precision == DType::f32 ? 105e12 : 210e12;
  machine.memory_bytes_per_s = 1792e9;
  machine.link.bytes_per_s = machine.host_link.bytes_per_s = 64e9;
  return machine;
}

// Server cores with AVX-512, and 10 Gb Ethernet.
Machine cpu(const PresetOptions& options) {
  const int ranks_per_host = std::min(options.ranks, 8);
  return {.name = "cpu",
          .precision = options.precision.value_or(DType::f32),
          .ranks_per_host = ranks_per_host,
          .memory_bytes = options.host_memory_bytes / ranks_per_host,
          .runtime_bytes = 30'000'000,
          .flops_per_s = 130e9 * options.threads,
          .fp8_speedup = 1,
          .memory_bytes_per_s = 20e9 * options.threads,
          .link = {4e9, 5e-6},
          .network = {1.25e9 / ranks_per_host, 50e-6},
          .efficiency = 0.75,
          .launch_s = 1e-6,
          .tile = 16};
}

}  // namespace

// As the CUDA device counts: its context, a margin for the libraries' code and NCCL's buffers, and
// the most that attention's workspace may take.
Index Machine::usable_bytes() const {
  constexpr Index context = 600'000'000;
  constexpr Index margin = Index{1} << 30;
  if (!keeps_memory_back) return memory_bytes;
  return std::max<Index>(0, memory_bytes - context - margin - memory_bytes / 32);
}

Hardware hardware_of(const Device& device) {
  return device.capabilities().host_memory ? Hardware::cpu : Hardware::accelerator;
}

Machine preset_machine(std::string_view name, const PresetOptions& options) {
  for (const auto gpu : {a100, h100, h200, b200, l40s, rtx4090, rtx5090}) {
    Machine machine = gpu(options.precision.value_or(DType::bf16));
    if (machine.name != name) continue;
    if (machine.precision == DType::fp8 && machine.fp8_speedup == 0) {
      refuse("train.precision is fp8, which runs on an h100 or an h200, and not on {}. Use bf16.",
             name);
    }
    return machine;
  }
  if (name != "cpu") refuse("--machine is '{}'. Use {}.", name, preset_names);
  return cpu(options);
}

std::string_view preset_for(const Capabilities& device) {
  if (device.host_memory) return "cpu";
  for (const auto& [chip, preset] : {std::pair{"A100", "a100"},
                                     {"H200", "h200"},
                                     {"B200", "b200"},
                                     {"L40S", "l40s"},
                                     {"RTX 4090", "rtx4090"},
                                     {"RTX 5090", "rtx5090"}}) {
    if (device.description.find(chip) != std::string::npos) return preset;
  }
  return "h100";
}

}  // namespace plait
