#pragma once

// What a compiled training program holds and sends, and how long its parts are estimated to take.

#include <map>
#include <tuple>

#include "schedules/compile.h"
#include "schedules/planning/machine.h"

namespace plait {

// In bytes.
struct RankMemory {
  Index weights = 0;
  Index gradients = 0;
  Index optimizer = 0;
  Index activations = 0;  // At their peak, with ZeRO's working buckets.
  Index other = 0;        // The batch's tokens and the runtime.
  Index offloaded = 0;    // In the host's memory, and so no part of the total.

  Index total() const { return weights + gradients + optimizer + activations + other; }
};

// Actions that differ only in their micro-batches have the same.
using PassKey = std::tuple<Action::Kind, int, int>;
inline PassKey key_of(const Action& action) {
  return {action.kind, action.stage, action.forward_stage};
}

// For one step.
struct RankCost {
  RankMemory memory;
  Index saved_bytes = 0;  // Its part of a checkpoint.
  // The sum of a tied weight's gradients counts along the pipeline.
  ByAxis<double> sent_bytes{};
  double executed_flops = 0;

  // An action's mean time, with its waits for the other ranks of its stage.
  std::map<PassKey, double> pass_s;
  double hop_s = 0;      // The longest that a pass's result takes to reach another stage.
  double closing_s = 0;  // Outside the passes: the gradients' last sums, and their norm.
  double update_s = 0;
};

// Compiles each of `ranks` with at most `compiled_micro_batches` of the workload's, and extends
// what it finds to all of them. `graph` is the workload's `training_graph`.
std::vector<RankCost> costs_of_ranks(const Graph& graph, const Workload& workload,
                                     const std::vector<int>& ranks, int compiled_micro_batches,
                                     const Machine& machine);

}  // namespace plait
