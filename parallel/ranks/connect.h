#pragma once

#include <memory>

#include "core/communicator.h"
#include "core/device.h"

namespace plait {

// Collective. A communicator for the device's memory: the group itself if that is the host's, else
// the device's own, else one that stages through the host. Both arguments must outlive it.
std::shared_ptr<Communicator> connect(Device& device, ProcessGroup& group);

// Whether Device::capture can record the transfers of a communicator that `connect` made.
bool can_capture(const Communicator& communicator);

}  // namespace plait
