#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/device.h"

namespace plait {

// Opens "cpu", "reference", "auto", or the plug-in libplait_NAME.so. That is looked for in the
// folders of PLAIT_PLUGIN_PATH, beside the program, in ../lib/plait from there, and in plait/
// beside an installed libplait.so. A device that cannot be opened is refused with the cause.
//
// "auto" is "cuda" if that opens, and else "cpu"; `reason` then receives a sentence that says why.
// No other name loads any plug-in but its own.
std::unique_ptr<Device> open_device(std::string_view name, const DeviceRequest& request,
                                    std::string* reason = nullptr);

// Whether the host under `root` has an NVIDIA GPU, whether or not it can be used.
bool has_nvidia_gpu(const std::filesystem::path& root = "/");

// "cpu", "reference", and the name of every plug-in that is found. Loads none of them.
std::vector<std::string> device_names();

}  // namespace plait
