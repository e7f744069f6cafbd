#pragma once

#include <optional>

#include "core/graph/op.h"

namespace plait {

// If the operation is x * factor.
std::optional<float> scale_factor(const Op& op);

Value in_fp32(Value x);

}  // namespace plait
