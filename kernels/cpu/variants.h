#pragma once

// The arithmetic kernels are written once, under simd/, and compiled for each instruction set.

#include <string_view>

#include "core/kernel.h"
#include "kernels/cpu/libraries.h"
#include "kernels/cpu/team.h"

namespace plait::cpu {

struct Context {
  Team team;
  LibraryProduct library = nullptr;  // Takes the large matrix products, if there is one.
  bool exact = false;                // As in a DeviceRequest.
};

struct Variant {
  std::string_view name;
  std::string_view exact_kind;  // As in Capabilities.
  // Runs any kernel that is no move. No operand may be bf16, except narrow weights.
  void (*launch)(const Kernel& kernel, const Context& context);
};

void launch_avx512(const Kernel& kernel, const Context& context);
void launch_avx2(const Kernel& kernel, const Context& context);
void launch_portable(const Kernel& kernel, const Context& context);

// Enough scratch for one worker on this kernel, in any variant.
Index scratch_floats(const Kernel& kernel);

}  // namespace plait::cpu
