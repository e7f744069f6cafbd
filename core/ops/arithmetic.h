#pragma once

#include <optional>

#include "core/graph/op.h"

namespace plait {

// If the operation is x * factor.
std::optional<float> scale_factor(const Op& op);

// The same as `sum_by_record`, with a row for each sample. `by_token` takes these too.
Value sum_by_sample(Value x);

}  // namespace plait
