#include "launcher/training/compute.h"

#include "core/error.h"
#include "data/words.h"
#include "kernels/registry.h"
#include "parallel/ranks/threads.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

DType resolve_precision(const TrainConfig& train, const KeyPlaces& keys, const World& world,
                        const Capabilities& device) {
  if (train.precision == DType::bf16 && !device.bf16) {
    refuse("{} is bf16, which the device {} does not have. Use fp32 or auto.",
           keys.name("train.precision"), device.name);
  }
  if (train.precision == DType::fp8 && !device.fp8) {
    refuse(
        "{} is fp8, which the device {} does not have. It takes an H100 or an H200, with cuBLAS "
        "12.9 or later. Use bf16 or auto.",
        keys.name("train.precision"), device.name);
  }
  if (train.precision) return *train.precision;
  if (!device.fast_bf16 && !device.host_memory) {
    world.reporter().note("The device {} has no fast bf16, so fp32 is used.", device.name);
  }
  return device.fast_bf16 ? DType::bf16 : DType::f32;
}

}  // namespace

Compute open_compute(const TrainConfig& train, const KeyPlaces& keys, World& world, Use use) {
  const ThreadChoice choice = choose_threads(world);
  if (!choice.warning.empty()) world.reporter().note("{}", choice.warning);
  Compute compute{.threads = train.threads.value_or(choice.threads)};
  std::string reason;
  compute.device = open_device(train.device,
                               {.local_rank = world.local_rank(),
                                .local_ranks = world.local_ranks(),
                                .threads = compute.threads,
                                .deterministic = train.deterministic,
                                .exact = train.exact && use == Use::training},
                               &reason);
  const Capabilities& device = compute.device->capabilities();
  if (device.name == "cpu" && !reason.empty() && has_nvidia_gpu())
    world.reporter().note("{}", reason);
  compute.precision = resolve_precision(train, keys, world, device);
  const std::string kind = device.exact_kind.empty() ? "" : " (" + device.exact_kind + ")";
  require_agreement(world.group(), "the device",
                    fmt::format("{}{} in {}", device.name, kind, name_of(compute.precision)));
  compute.device->join(world.group());
  const int per_host =
      all_reduce(world.group(), world.local_ranks(), [](int a, int b) { return std::min(a, b); });
  compute.machine = preset_machine(first_text(world.group(), std::string(preset_for(device))),
                                   {activation_type(compute.precision), per_host});
  compute.machine.ranks_per_host = per_host;
  return compute;
}

std::optional<double> peak_tflops(const Capabilities& device, DType precision) {
  std::string words = " " + lower_case(device.description) + " ";
  for (char& letter : words) {
    if (letter == '-' || letter == ',') letter = ' ';
  }
  const auto has = [&](std::string_view word) {
    return words.find(" " + std::string(word) + " ") != std::string::npos;
  };
  // The presets are for whole SXM parts. Of the cards, only the A100's has the same peak.
  const std::string_view preset = preset_for(device);
  const bool is_slower = has("mig") || has("nvl") || (has("pcie") && preset != "a100");
  if (device.host_memory || !has(preset) || is_slower) return std::nullopt;
  return preset_machine(preset, {.precision = activation_type(precision)}).flops_per_s / 1e12;
}

}  // namespace plait
