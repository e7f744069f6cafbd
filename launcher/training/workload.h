#pragma once

// From a config to what the compiler takes.

#include "launcher/config/config.h"
#include "launcher/model/network.h"
#include "schedules/planning/fit.h"

namespace plait {

// If `train.micro_batch` is auto, the micro-batch is the first of `micro_batch_choices`.
Workload make_workload(const Config& config, const Network& network, const Layout& layout,
                       DType precision, const Machine& machine);

}  // namespace plait
