#pragma once

// The hardware that a plan is made for.

#include <optional>
#include <string>
#include <string_view>

#include "core/device.h"

namespace plait {

// Where a workload is to run, as far as that changes how it is best compiled.
enum class Hardware { cpu, accelerator };

Hardware hardware_of(const Device& device);

struct Link {
  double bytes_per_s = 0;  // That one rank can send.
  double latency_s = 0;
};

// Sizes and speeds are one rank's. Ranks fill the hosts in order.
struct Machine {
  std::string name;
  Hardware hardware = Hardware::cpu;
  DType precision = DType::f32;
  int ranks_per_host = 1;
  Index memory_bytes = 0;
  bool keeps_memory_back = false;  // `memory_bytes` is a whole GPU's, and not what is left of it.
  Index runtime_bytes = 0;         // What the process and its libraries take beside the program.
  Index host_memory_bytes = 0;     // Of an accelerator's host, for what is offloaded.

  double flops_per_s = 0;  // In matrix products.
  double fp8_speedup = 0;  // Of those with block scales. 0: it has none.
  double memory_bytes_per_s = 0;
  Link link;              // Within a host.
  Link network;           // Between hosts.
  Link host_link;         // Between an accelerator and its host, each way.
  double efficiency = 1;  // The share of those speeds that real work reaches.
  double launch_s = 0;    // The fixed cost of a kernel.
  Index tile = 1;         // A product's result is computed in whole squares of this side.
  double leaf_terms = 0;  // The exact mode's rounding of a leaf, in extra depth of the product.

  // The most that a program may take.
  Index usable_bytes() const;
};

// What a preset takes from the job.
struct PresetOptions {
  std::optional<DType> precision;  // By default bf16 on a GPU and fp32 on a CPU.
  int ranks = 1;
  int threads = 1;              // Of each CPU rank.
  Index host_memory_bytes = 0;  // That a host's CPU ranks share.
};

constexpr std::string_view preset_names = "a100, h100, h200, b200, l40s, rtx4090, rtx5090 or cpu";

// A GPU is one of eight in a host. Refuses any other name, and a precision that the machine lacks.
Machine preset_machine(std::string_view name, const PresetOptions& options);

// The preset that is most like a device.
std::string_view preset_for(const Capabilities& device);

}  // namespace plait
