#pragma once

#include "parallel/optimizer/settings.h"
#include "parallel/program/buckets.h"
#include "parallel/program/routine_writer.h"

// The instructions between the last backward pass and the next step.

namespace plait {

// Sums the gradients that several tensor or pipeline ranks each have a part of. They must already
// be summed over the data ranks.
void write_shared_gradient_sums(RoutineWriter& writer, const Buckets& buckets, const Graph& graph);

// Adds the squares of this rank's share of the distinct gradients to `total`.
void write_squared_norm(RoutineWriter& writer, const Tensor& total);

// The optimizer on the own elements of each bucket. The other data ranks then gather
// their copies of them.
void write_update(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                  const OptimizerSettings& settings, const Tensor& squared_norm);

// Only that gather.
void write_publish(RoutineWriter& writer, const Buckets& buckets);

}  // namespace plait
