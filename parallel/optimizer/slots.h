#pragma once

// What an optimizer keeps for each weight that it trains. Buckets and checkpoints carry whatever
// is declared here.

#include <array>
#include <vector>

#include "core/graph/graph.h"
#include "parallel/optimizer/settings.h"

namespace plait {

namespace slot {

inline constexpr StateKind first_moment{"first_moment"};
inline constexpr StateKind second_moment{"second_moment"};
inline constexpr StateKind momentum{"momentum"};

inline constexpr std::array all = {first_moment, second_moment, momentum};

}  // namespace slot

// Muon takes the blocks' matrices, and leaves all else to AdamW. A matrix of one row too.
inline bool uses_muon(const OptimizerSettings& optimizer, const Parameter& parameter) {
  return optimizer.type == OptimizerType::muon && parameter.is_block_matrix() &&
         !parameter.is_frozen() && parameter.rows > 1;
}

// Each is an fp32 tensor of the weight's shape, and starts as zeros.
inline std::vector<StateKind> slots_of(bool uses_muon) {
  if (uses_muon) return {slot::momentum};
  return {slot::first_moment, slot::second_moment};
}

}  // namespace plait
