#pragma once

#include "parallel/optimizer/settings.h"
#include "parallel/program/buckets.h"
#include "parallel/program/routine_writer.h"

namespace plait {

// Muon on the own elements of the buckets that use it.
void write_muon(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                const OptimizerSettings& settings, const Tensor& squared_norm);

}  // namespace plait
