#pragma once

#include "core/graph/emitter.h"

namespace plait {

// Gives residual + dropout(x), where `x` is this rank's part of `value`. The residual may be null.
// With `local_coordinates`, split features are counted from the rank's first.
Tensor emit_dropout(Emitter& emitter, const kernel::DropoutMask& mask, const ValueInfo& value,
                    bool local_coordinates, const Tensor& x, const Tensor& residual = {});

}  // namespace plait
