#pragma once

#include "core/graph/stage_code.h"

namespace plait {

// Merges neighbouring kernels into one pass over memory: a product with its bias and activation,
// a bias with the dropout, residual and norm that follow it, and their backward passes likewise.
// Without `shares_roundings`, only those that leave every rounding where it is.
void fuse(StageCode& code, bool shares_roundings);

}  // namespace plait
