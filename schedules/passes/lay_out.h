#pragma once

#include "core/graph/stage_code.h"

namespace plait {

// Decides where in its temporaries a stage's code keeps each matrix:
//  - A rotation overwrites an input that nothing else reads.
//  - Slices and joins become views, and their copies go, unless attention would lose aligned rows.
//  - The rows of a product's operands are padded, so that each starts on 16 bytes or more. A GPU's
//    tensor cores are several times slower on other rows.
// What crosses to another rank stays as it is, since transfers need contiguous tensors.
//
// This must be the last pass. The others take a buffer for one value, which nothing overwrites.
void lay_out(StageCode& code);

}  // namespace plait
