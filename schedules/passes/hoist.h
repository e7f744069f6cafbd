#pragma once

#include "core/graph/graph.h"

namespace plait {

// An objective is traced after the model. This moves each of its nodes up to right after the last
// of the model's that it depends on, into that one's stage and recomputation. So a term on an early
// block, such as its router's balance, keeps nothing alive and sends nothing down the pipeline.
void hoist_objective(Graph& scheduled);

}  // namespace plait
