#pragma once

// Checks for mistakes in a model or a schedule that training would not report.

#include <string>

#include "core/graph/tracer.h"
#include "core/reporter.h"
#include "schedules/compile.h"

namespace plait {

// Refuses a model whose tables or logits are too small for the workload's ids or positions.
void require_room_for_ids(const Graph& graph, Index vocabulary, Index sequence);
void require_room_for_logits(Index logits, Index vocabulary);

// Refuses shards that would cut through the blocks that share a scale, as narrow heads can.
void require_whole_fp8_blocks(const Graph& graph);

// Refuses a graph in which no loss depends on a parameter that is trained.
void require_something_to_train(const Graph& graph);

// Warns of each thing that the workload asks of its schedule, and that `graph`, its
// `training_graph`, shows no trace of.
void warn_of_ignored_options(const Graph& graph, const Workload& workload,
                             const Reporter& reporter);

// The innermost module at which `replaced` first computes something other than `original` does,
// rounding and dropout aside. Empty if both give the same logits from the same parameters.
std::string first_changed_module(const Trace& original, const Trace& replaced);

// Each context rank of a placed graph needs a position, and a head of every attention.
void require_enough_for_context(const Graph& graph, Index sequence);

}  // namespace plait
