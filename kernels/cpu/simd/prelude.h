#pragma once

// A variant's file includes this, opens its target, defines the primitives that vectors.h lists,
// and includes kernels.h.
//
// Every header from outside this folder must come in here, before the target opens. An inline
// function compiled after that could hold wide instructions, and the linker might pick that copy
// for the whole program. For the same reason all of this folder is in an unnamed namespace. The one
// exception is delta_rule_steps.h, whose templates all take a type from there.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>

#include "core/kernel.h"
#include "core/random.h"
#include "kernels/cpu/moves.h"
#include "kernels/cpu/variants.h"
#include "kernels/cpu/visibility.h"
#include "kernels/routing_steps.h"
#include "kernels/sampling_steps.h"

#define PLAIT_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define PLAIT_OPEN_TARGET(features) \
  PLAIT_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define PLAIT_CLOSE_TARGET PLAIT_PRAGMA(clang attribute pop)
#else
#define PLAIT_OPEN_TARGET(features) \
  PLAIT_PRAGMA(GCC push_options) PLAIT_PRAGMA(GCC target(features))
#define PLAIT_CLOSE_TARGET PLAIT_PRAGMA(GCC pop_options)
#endif

// For loops over arrays that must live in registers.
#define PLAIT_UNROLLED PLAIT_PRAGMA(GCC unroll 16)
