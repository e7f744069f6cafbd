#pragma once

#include "kernels/check/builder.h"

namespace plait::check {

// The kernels that work on each of a row's heads: their norms, rotations and sums.
void add_head_cases(CaseBuilder& b);

}  // namespace plait::check
