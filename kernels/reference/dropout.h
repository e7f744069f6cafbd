#pragma once

#include <cstdint>

#include "core/kernel.h"
#include "core/random.h"
#include "kernels/reference/elements.h"

namespace plait::reference {

inline std::uint64_t step_key(const kernel::DropoutMask& mask) {
  return mix(mask.site, id_at(mask.origin, 0));
}

inline Index first_sample(const kernel::DropoutMask& mask) { return id_at(mask.origin, 1); }

// What dropout multiplies by, for an element that drew these 16 bits.
inline double dropout_factor(const kernel::DropoutMask& mask, std::uint32_t bits) {
  return bits >= dropout_threshold(mask.probability) ? 1 / (1.0 - mask.probability) : 0;
}

}  // namespace plait::reference
