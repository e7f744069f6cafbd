#pragma once

#include <optional>

#include "core/device.h"

namespace plait {

// What MFU is a share of. None unless the device is a chip whose peak the planner knows.
std::optional<double> peak_tflops(const Capabilities& device, DType precision);

}  // namespace plait
