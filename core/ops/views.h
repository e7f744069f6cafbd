#pragma once

// Slices and joins of columns. They are emitted as copies, so that each value is a whole temporary
// to the other operations and passes. `lay_out` then makes them views wherever it can.

#include <vector>

#include "core/graph/emitter.h"

namespace plait {

// Puts the parts side by side.
Tensor emit_join(Emitter& emitter, const std::vector<Tensor>& parts);

// Those of a node with these `outputs`. One that no loss depends on gets zeros.
std::vector<Tensor> output_gradients(Emitter& emitter, const std::vector<Tensor>& outputs);

}  // namespace plait
