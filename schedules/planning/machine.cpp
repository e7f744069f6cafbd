#include "schedules/planning/machine.h"

#include <algorithm>
#include <cmath>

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
          .memory_bytes = 80'000'000'000,  // Of 80 GiB. The rest is left to CUDA and NCCL.
          .runtime_bytes = 64'000'000,
          .flops_per_s = precision == DType::f32 ? 19.5e12 : 312e12,
          .memory_bytes_per_s = 2039e9,
          .link = {300e9, 5e-6},
          .network = {25e9, 10e-6},
          .efficiency = 0.75,
          .launch_s = 3e-6,
          .tile = 128};
}

Machine h100(DType precision) {
  Machine machine = a100(precision);
  machine.name = "h100";
  machine.flops_per_s = precision == DType::f32 ? 67e12 : 989e12;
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
  machine.memory_bytes_per_s = 8000e9;
  machine.link.bytes_per_s = 900e9;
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
          .memory_bytes_per_s = 20e9 * options.threads,
          .link = {4e9, 5e-6},
          .network = {1.25e9 / ranks_per_host, 50e-6},
          .efficiency = 0.75,
          .launch_s = 1e-6,
          .tile = 16};
}

double touched_bytes(const Kernel& kernel) {
  // These touch only the rows of their table that the ids name.
  if (const auto* embed = std::get_if<kernel::Embed>(&kernel)) return 2.0 * embed->out.bytes();
  if (const auto* embed = std::get_if<kernel::EmbedBackward>(&kernel)) {
    return embed->out_gradient.bytes() + 2.0 * sizeof(float) * embed->out_gradient.size() +
           (embed->accumulate ? 0 : embed->table_gradient.bytes());
  }
  // Routed rows count as updated only because those to spare are left as they are.
  const bool is_routed = routing_in(kernel) != nullptr;
  double bytes = 0;
  std::vector<Tensor> seen;  // The parts of a fused kernel pass over what they share only once.
  for_each_tensor(kernel, [&](const Tensor& tensor, Access access) {
    if (access == Access::read && std::ranges::count(seen, tensor) > 0) return;
    seen.push_back(tensor);
    const bool reads_too = access == Access::update && !is_routed;
    bytes += (reads_too ? 2.0 : 1.0) * tensor.size() * size_of(tensor.type);
  });
  return bytes;
}

double tiled_flops(const Kernel& kernel, Index tile) {
  const kernel::Matmul* product = matmul_in(kernel);
  if (product == nullptr) return executed_flops(kernel);
  // Each expert's last tile is half empty.
  if (const kernel::Routing* routing = routing_in(kernel)) {
    return executed_flops(kernel) * (1 + 0.5 * tile * routing->experts / routing->expected);
  }
  const Tensor& out = product->out;
  return executed_flops(kernel) / out.size() * round_up(out.rows, tile) *
         round_up(out.columns, tile);
}

}  // namespace

Hardware hardware_of(const Device& device) {
  return device.capabilities().host_memory ? Hardware::cpu : Hardware::accelerator;
}

Machine preset_machine(std::string_view name, const PresetOptions& options) {
  for (const auto gpu : {a100, h100, h200, b200}) {
    Machine machine = gpu(options.precision.value_or(DType::bf16));
    if (machine.name == name) return machine;
  }
  if (name != "cpu") refuse("--machine is '{}'. Use a100, h100, h200, b200 or cpu.", name);
  return cpu(options);
}

std::string_view preset_for(const Capabilities& device) {
  if (device.host_memory) return "cpu";
  for (const auto& [chip, preset] :
       {std::pair{"A100", "a100"}, {"H200", "h200"}, {"B200", "b200"}}) {
    if (device.description.find(chip) != std::string::npos) return preset;
  }
  return "h100";
}

// Routing is taken to be even.
double kernel_seconds(const Kernel& kernel, const Machine& machine) {
  Kernel filled = kernel;
  if (const kernel::Routing* routing = routing_in(kernel)) {
    if (routing->expected == 0) return machine.launch_s;
    keep_tokens(filled, routing->expected);
  }
  const double at_peak = tiled_flops(filled, machine.tile) / machine.flops_per_s +
                         touched_bytes(filled) / machine.memory_bytes_per_s;
  return machine.launch_s + at_peak / machine.efficiency;
}

double sent_bytes(const Transfer& transfer, int group_size) {
  const double others = (group_size - 1.0) / group_size;
  switch (transfer.kind) {
    case Transfer::Kind::all_reduce: return 2 * others * transfer.input.bytes();
    case Transfer::Kind::all_to_all:
    case Transfer::Kind::reduce_scatter: return others * transfer.input.bytes();
    case Transfer::Kind::all_gather: return others * transfer.output.bytes();
    case Transfer::Kind::send: return transfer.input.bytes();
    case Transfer::Kind::receive: break;
  }
  return 0;
}

Route::Route(const Machine& machine, int job_ranks, int stride, int size)
    : machine_(machine),
      size_(size),
      members_per_host_(std::clamp(machine.ranks_per_host / stride, 1, size)),
      crosses_hosts_(size > 1 && job_ranks > machine.ranks_per_host &&
                     machine.ranks_per_host % (stride * size) != 0) {}

double Route::seconds(const Transfer& transfer) const {
  const bool collective = transfer.peer < 0;
  Link way = machine_.link;
  if (crosses_hosts_) {
    // A ring leaves each host once, so its members there share the work among their ports.
    double ports = collective ? members_per_host_ : 1;
    // In an all-to-all, a rank's own port carries all that is for other hosts.
    if (transfer.kind == Transfer::Kind::all_to_all) {
      ports = (size_ - 1.0) / std::max(1, size_ - members_per_host_);
    }
    way = {std::min(way.bytes_per_s, ports * machine_.network.bytes_per_s),
           machine_.network.latency_s};
  }
  return way.latency_s * (collective ? std::log2(size_) : 1) +
         sent_bytes(transfer, size_) / (way.bytes_per_s * machine_.efficiency);
}

Route route_along(int group, int size, const Layout& layout, const Machine& machine) {
  const Axis nearest = group == data_axis ? context_axis : axis_of(group);
  int stride = group == world_group ? 1 : layout.mesh().stride(nearest);
  if (group == expert_replicas_group) stride = layout.tensor * layout.expert;
  return {machine, layout.ranks(), stride, size};
}

}  // namespace plait
