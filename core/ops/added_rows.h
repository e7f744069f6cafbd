#pragma once

// Training a few rows of a frozen table W: those of added tokens. The table becomes W + D, where
// the trained D has only those rows. Nothing of the table's size gets a gradient or optimizer
// state.

#include "core/graph/graph.h"
#include "core/lora.h"

namespace plait {

// To follow `attach_adapters`. Takes the `own_weights` out of the base, and gives each use of a
// table with `added_rows` their parameter as its last input.
void attach_own_weights(Graph& graph, const Lora& lora);

}  // namespace plait
