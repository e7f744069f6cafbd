#include "launcher/training/peak_speed.h"

#include "data/words.h"
#include "schedules/planning/machine.h"

namespace plait {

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
  return preset_machine(preset, {.precision = precision}).flops_per_s / 1e12;
}

}  // namespace plait
