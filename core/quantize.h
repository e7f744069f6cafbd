#pragma once

#include <cstdint>
#include <vector>

#include "core/parameter.h"

namespace plait {

// A region of a parameter as a matrix in nf4. Its runs are those of the whole parameter, so this
// reads a little beyond the region, and no layout changes a value.
std::vector<std::uint32_t> quantize_to_nf4(const ParameterReader& read, const Parameter& parameter,
                                           const Region& region);

}  // namespace plait
