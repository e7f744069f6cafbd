#pragma once

#include <memory>

#include "core/device.h"

namespace plait {

// The communicator of `host_group`. Each direction has a stream, so that both are busy at once.
std::shared_ptr<Communicator> connect_to_host(Device& device);

}  // namespace plait
