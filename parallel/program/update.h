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

// The optimizer's step on this rank's shard of each bucket, and then the all-gather of the weights.
void write_update(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                  const OptimizerSettings& settings, const Tensor& squared_norm);

// Under ZeRO-1 and 2, all-gathers the weights from the replicas' shards.
void write_publish(RoutineWriter& writer, const Buckets& buckets);

// The part of `write_update` for the buckets that use Muon.
void write_muon(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                const OptimizerSettings& settings, const Tensor& squared_norm);

}  // namespace plait
