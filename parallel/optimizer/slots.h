#pragma once

// What an optimizer keeps for each weight that it trains. Buckets and checkpoints carry whatever
// is declared here.

#include <vector>

#include "core/parameter.h"
#include "parallel/optimizer/settings.h"

namespace plait {

namespace slot {

inline constexpr StateKind first_moment{"first_moment"};
inline constexpr StateKind second_moment{"second_moment"};

}  // namespace slot

// Each is an fp32 tensor of the weight's shape, and starts as zeros.
inline std::vector<StateKind> slots_of(const OptimizerSettings& /*optimizer*/) {
  return {slot::first_moment, slot::second_moment};
}

}  // namespace plait
