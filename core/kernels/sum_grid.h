#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.h"
#include "core/tensor.h"

namespace plait {

// Makes a sum free of its order. Each leaf of the sum is rounded to a whole number of the grid's
// steps, and these are added as int64. A kernel whose grid is null sums in floating point.
struct SumGrid {
  float steps_per_unit = 0;  // A power of two.
  float limit = 0;           // So low that no sum of leaves below it overflows.
  // One int64, which becomes 1 if any leaf is not below the limit. Such a leaf adds nothing.
  Tensor out_of_range;

  PLAIT_PORTABLE explicit operator bool() const { return steps_per_unit > 0; }

  PLAIT_PORTABLE std::int64_t steps(float leaf) const {
    if (fabsf(leaf) < limit) return llrintf(leaf * steps_per_unit);
    *out_of_range.data<volatile std::int64_t>() = 1;
    return 0;
  }
};

}  // namespace plait
