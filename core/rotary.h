#pragma once

#include <vector>

#include "core/range.h"
#include "plait/model.h"

namespace plait {

// By pair of a head: the radians that it turns for each position, in a run of `length` positions.
// Devices multiply them by the position in fp32, as the models were trained.
std::vector<float> rotary_frequencies(const Rotary& rotary, Index length);

}  // namespace plait
