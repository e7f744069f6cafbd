#include "kernels/registry.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include <dlfcn.h>

#include "core/environment.h"
#include "core/error.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "kernels/reference/reference.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Each plug-in's file by its name. The first folder that has a name wins.
std::map<std::string, fs::path, std::less<>> find_plugins() {
  constexpr std::string_view prefix = "libplait_";
  std::map<std::string, fs::path, std::less<>> plugins;
  for (const fs::path& folder : plugin_folders()) {
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder, absent)) {
      const std::string stem = file.stem().string();
      if (file.extension() == ".so" && stem.starts_with(prefix)) {
        plugins.emplace(stem.substr(prefix.size()), fs::absolute(file));
      }
    }
  }
  return plugins;
}

// The library stays loaded until the program ends: exceptions and buffers may outlive the device.
const Plugin& load_plugin(const fs::path& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string_view cause = dlerror();
    if (cause.starts_with("libcuda.so")) refuse("no GPU was found, as NVIDIA's driver is absent.");
    refuse("{} does not load: {}.", file.string(), cause);
  }
  const auto entry = reinterpret_cast<decltype(&plait_plugin)>(dlsym(library, "plait_plugin"));
  if (entry == nullptr) refuse("{} is not a Plait plug-in: it lacks plait_plugin.", file.string());
  const Plugin& plugin = *entry();
  if (std::string_view(plugin.version) != PLAIT_PLUGIN_VERSION) {
    refuse("{} was built for Plait {}, but this is {}: rebuild it with the program.", file.string(),
           plugin.version, PLAIT_PLUGIN_VERSION);
  }
  return plugin;
}

std::unique_ptr<Device> open_plugin(std::string_view name, const DeviceRequest& request) {
  const auto plugins = find_plugins();
  if (const auto found = plugins.find(name); found != plugins.end()) {
    return load_plugin(found->second).open(request);
  }
  refuse("libplait_{}.so is not beside the program, in its ../lib/plait or in PLAIT_PLUGIN_PATH{}.",
         name, name == "cuda" ? " (it is built where the CUDA Toolkit is installed)" : "");
}

std::unique_ptr<Device> open_best(const DeviceRequest& request, std::string& reason) {
  try {
    auto device = open_plugin("cuda", request);
    reason = "a GPU was found.";
    return device;
  } catch (const InputError& error) {
    reason = fmt::format("cuda is not available: {}", error.what());
    return open_cpu_device(request);
  }
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name, const DeviceRequest& request,
                                    std::string* reason) {
  if (name == "cpu") return open_cpu_device(request);
  if (name == "reference") return open_reference_device(request);
  if (name == "auto") {
    std::string unasked;
    return open_best(request, reason == nullptr ? unasked : *reason);
  }
  try {
    return open_plugin(name, request);
  } catch (const InputError& error) {
    refuse("The device {} is not available: {} Use train.device={}, or see `plait devices`.", name,
           error.what(), name == "gpu" ? "cuda" : "cpu");
  }
}

bool has_nvidia_gpu(const fs::path& root) {
  const auto first_word = [](const fs::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  // The bus shows a GPU that lacks its driver. A sandbox may show only the driver.
  std::error_code absent;
  for (const fs::path& device : fs::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    constexpr std::string_view nvidia = "0x10de", display_controller = "0x03";
    if (first_word(device / "vendor") == nvidia &&
        first_word(device / "class").starts_with(display_controller)) {
      return true;
    }
  }
  return fs::exists(root / "dev/nvidiactl", absent);
}

std::vector<std::string> device_names() {
  std::vector<std::string> names = {"cpu", "reference"};
  for (const auto& [name, file] : find_plugins()) names.push_back(name);
  return names;
}

}  // namespace plait
