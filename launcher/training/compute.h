#pragma once

#include <memory>
#include <optional>

#include "core/device.h"
#include "launcher/config/config.h"
#include "parallel/ranks/world.h"
#include "schedules/planning/machine.h"

namespace plait {

// What `train.device`, `train.precision` and `train.threads` became on this rank.
struct Compute {
  std::unique_ptr<Device> device;
  DType precision = DType::f32;
  int threads = 1;
  Machine machine = {};  // The preset that is most like the first rank's, with the job's hosts.
};

// Generation has no exact mode, and is faster on a device that is not opened for it.
enum class Use { training, generation };

// Collective. Says why, if `auto` leaves a GPU unused.
Compute open_compute(const TrainConfig& train, const KeyPlaces& keys, World& world,
                     Use use = Use::training);

// What MFU is a share of. None unless the device is a chip whose peak the planner knows.
std::optional<double> peak_tflops(const Capabilities& device, DType precision);

}  // namespace plait
