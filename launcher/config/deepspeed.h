#pragma once

#include "launcher/config/yaml.h"

namespace plait {

// If `root` is a DeepSpeed config, refuses it with the keys that say the same in Plait.
void refuse_if_deepspeed(const Yaml& root);

}  // namespace plait
