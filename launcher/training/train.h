#pragma once

#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "parallel/ranks/world.h"

namespace plait {

// Collective. Trains as `config` says, and writes its run folder. Unless it is empty, `follow`
// gains a line of JSON that names the folder, and then each step's metrics.
void train(const Config& config, const std::filesystem::path& follow, const Registry& registry,
           World& world);

}  // namespace plait
