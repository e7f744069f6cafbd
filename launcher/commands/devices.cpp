#include <map>
#include <memory>

#include "core/error.h"
#include "core/units.h"
#include "kernels/check/check.h"
#include "kernels/registry.h"
#include "launcher/commands/command.h"
#include "parallel/ranks/threads.h"
#include "parallel/ranks/world.h"

namespace plait {
namespace {

struct Options {
  bool check = false;
  std::string only;
};

void describe(const Device& device) {
  const Capabilities& can = device.capabilities();
  const char* bf16 = can.fast_bf16 ? "bf16 by default, fp32" : "fp32 by default, bf16";
  fmt::print("{}: {}\n  {}{}; {} of {} memory available\n", can.name, can.description,
             can.bf16 ? bf16 : "fp32 only", can.fp8 ? ", and fp8" : "",
             format_bytes(device.available_memory()), can.host_memory ? "host" : "its own");
}

// Prints a line for each kernel and each failure, and returns whether all cases passed.
bool check(Device& device, std::vector<KernelCase>& cases) {
  struct Tally {
    int passed = 0;
    int cases = 0;
    double error = 0;
  };
  std::map<std::string_view, Tally> tallies;
  int failures = 0;
  for (KernelCase& test : cases) {
    if (!has_type(device, test.type)) continue;
    const CheckResult result = check_case(device, test);
    Tally& tally = tallies[name_of(test.kernel)];
    ++tally.cases;
    ++(result.failure.empty() ? tally.passed : failures);
    tally.error = std::max(tally.error, result.error);
    if (!result.failure.empty()) fmt::print(stderr, "{}\n", result.failure);
  }
  fmt::print("  {:<26}{:>12}  {}\n", "kernel", "cases passed", "largest error / allowed");
  for (const auto& [kernel, tally] : tallies) {
    fmt::print("  {:<26}{:>12}  {:.2f}\n", kernel,
               fmt::format("{} of {}", tally.passed, tally.cases), tally.error);
  }
  fmt::print("  {}\n", failures == 0 ? "Every kernel agrees with the reference."
                                     : fmt::format("{} cases FAILED.", failures));
  return failures == 0;
}

// Null for a plug-in whose hardware is absent, which is no fault unless it was asked for.
std::unique_ptr<Device> try_to_open(const std::string& name, const DeviceRequest& request) {
  try {
    return open_device(name, request);
  } catch (const InputError& error) {
    if (name == "cpu") throw;
    fmt::print("{}: not available\n  {}\n", name, error.what());
    return nullptr;
  }
}

int list_devices(const Options& options, World& world) {
  const DeviceRequest request{.threads = choose_threads(world).threads};
  if (world.rank() != 0) return 0;
  std::vector<KernelCase> cases = options.check ? kernel_cases() : std::vector<KernelCase>();
  bool passed = true;
  for (const std::string& name :
       options.only.empty() ? device_names() : std::vector{options.only}) {
    const auto device =
        options.only.empty() ? try_to_open(name, request) : open_device(name, request);
    if (!device) continue;
    describe(*device);
    if (options.check && name != "reference") passed = check(*device, cases) && passed;
  }
  return passed ? 0 : 1;
}

}  // namespace

Command devices_command() {
  const auto options = std::make_shared<Options>();
  return {
      .name = "devices",
      .summary = "List the devices and what they can do",
      .example = "plait devices --check",
      .flags = {{"--check", &options->check, "Compare each kernel with the plain reference"},
                {"--device", &options->only, "Only this device, which must be available"}},
      .ranks = Command::Ranks::all,
      .run = [options](const Context& context) { return list_devices(*options, context.world); }};
}

}  // namespace plait
