#pragma once

#include "core/kernel.h"
#include "core/random.h"
#include "kernels/cuda/simt/matrix.h"

namespace plait::cuda::own {

// Philox's key and first sample for one site in one step, read from the mask's origin.
struct DropoutGenerator {
  std::uint64_t key = 0;
  std::uint32_t first_sample = 0;
  std::uint32_t threshold = 0;

  // Bit i says whether slot i is kept.
  PLAIT_DEVICE std::uint32_t kept(const RandomBits& bits) const {
    std::uint32_t slots = 0;
    for_vec([&](int slot) { slots |= bits.half_word(slot) >= threshold ? 1U << slot : 0; });
    return slots;
  }
};

// A kernel::DropoutMask in the form that device code reads.
struct DropoutMask {
  const std::int32_t* origin = nullptr;
  std::uint64_t site = 0;
  std::uint32_t threshold = 0;
  float scale = 1;  // Of what is kept.

  static DropoutMask of(const kernel::DropoutMask& mask) {
    if (mask.probability == 0) return {};
    return {mask.origin.data<std::int32_t>(), mask.site, dropout_threshold(mask.probability),
            1 / (1 - mask.probability)};
  }

  PLAIT_DEVICE explicit operator bool() const { return origin != nullptr; }

  PLAIT_DEVICE DropoutGenerator draw() const {
    if (origin == nullptr) return {};
    return {mix(site, origin[0]), static_cast<std::uint32_t>(origin[1]), threshold};
  }

  // `value` after dropout, given the kept bits of its vector or tile.
  PLAIT_DEVICE float apply(float value, std::uint32_t kept, int bit) const {
    return (kept >> bit & 1U) != 0 ? value * scale : 0;
  }
};

}  // namespace plait::cuda::own
