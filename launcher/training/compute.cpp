#include "launcher/training/compute.h"

#include "core/error.h"
#include "kernels/registry.h"
#include "parallel/ranks/agreement.h"
#include "parallel/ranks/threads.h"

namespace plait {
namespace {

int resolve_threads(const Config& config, World& world) {
  const ThreadChoice choice = choose_threads(world);
  if (!choice.warning.empty()) world.reporter().note("{}", choice.warning);
  return config.train.threads.value_or(choice.threads);
}

DType resolve_precision(const Config& config, const World& world, const Capabilities& device) {
  if (config.train.precision == DType::bf16 && !device.bf16) {
    refuse("{} is bf16, which the device {} does not have. Use fp32 or auto.",
           config.name("train.precision"), device.name);
  }
  if (config.train.precision) return *config.train.precision;
  if (!device.fast_bf16 && !device.host_memory) {
    world.reporter().note("The device {} has no fast bf16, so fp32 is used.", device.name);
  }
  return device.fast_bf16 ? DType::bf16 : DType::f32;
}

}  // namespace

Compute open_compute(const Config& config, World& world, Use use) {
  world.set_timeout(config.parallel.timeout_s);
  Compute compute{.threads = resolve_threads(config, world)};
  std::string reason;
  compute.device = open_device(config.train.device,
                               {.local_rank = world.local_rank(),
                                .local_ranks = world.local_ranks(),
                                .threads = compute.threads,
                                .deterministic = config.train.deterministic,
                                .exact = config.train.exact && use == Use::training},
                               &reason);
  const Capabilities& device = compute.device->capabilities();
  if (device.name == "cpu" && !reason.empty() && has_nvidia_gpu())
    world.reporter().note("{}", reason);
  compute.precision = resolve_precision(config, world, device);
  const std::string kind = device.exact_kind.empty() ? "" : " (" + device.exact_kind + ")";
  require_agreement(world.group(), "the device",
                    fmt::format("{}{} in {}", device.name, kind, name_of(compute.precision)));
  compute.device->join(world.group());
  return compute;
}

}  // namespace plait
