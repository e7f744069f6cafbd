#pragma once

#include <string>

#include "launcher/parity/verdict.h"
#include "launcher/training/workload.h"
#include "parallel/ranks/world.h"

namespace plait {

// Collective. Trains as `config` says, and compares that with `against`: zero3, zero2, zero1, ddp,
// single, or the path of a loss log. `compile` makes the run's program, but not the baseline's.
Verdict check_parity(Config config, const Registry& registry, World& world,
                     const std::string& against, const Compiler& compile = compile_training);

}  // namespace plait
