#pragma once

// What a job would hold and do, from the programs that its ranks would run.

#include <memory>
#include <vector>

#include "parallel/pipeline/simulator.h"
#include "schedules/planning/rank_cost.h"

namespace plait {

// The ranks of one pipeline rank whose shards have equal sizes, on every data rank. The first
// context and expert rank stands for the others, which have no more tokens, heads or experts.
struct RankClass {
  int pipeline = 0;
  std::vector<int> tensor;
  Index parameters = 0;  // That each computes with, before ZeRO divides them.
  RankCost cost;
};

struct Plan {
  Workload workload;
  std::shared_ptr<const Graph> graph;
  std::vector<RankClass> ranks;
  int compiled_micro_batches = 0;  // The figures are extended from these to the workload's.

  // Estimates.
  double step_s = 0;
  double idle_share = 0;  // Of the time in the pipeline, that ranks spend waiting for other stages.

  Index peak_memory_bytes() const;
  Index offloaded_bytes() const;
  bool fits(const Machine& machine) const {
    return peak_memory_bytes() <= machine.usable_bytes() &&
           offloaded_bytes() <= machine.host_memory_bytes;
  }
  // The most that a rank takes of its host's memory, with or without a copy of what it saves.
  Index host_memory_bytes(const Machine& machine, bool saves_in_background) const;
  Dispatch dispatch() const;
  double tokens_per_s() const;
  // Per device, counted as the training log counts them.
  double tflops() const;
  // Per device, as its kernels run them.
  double executed_tflops() const;
  // Model FLOPs utilisation: `tflops` over the machine's peak.
  double mfu(const Machine& machine) const { return 1e12 * tflops() / machine.flops_per_s; }
};

// The plan with the first of the workload's `choices_to_fit` that fits, as training chooses, or
// else with the last. `graph` is its `training_graph`, if the caller has that.
Plan plan_to_fit(Workload workload, const Machine& machine,
                 std::shared_ptr<const Graph> graph = {});

// The passes of a step of that many micro-batches, at their estimated times.
Timeline timeline_of(const Plan& plan, int micro_batches);

// Throws a RunError if the pipeline's sends and receives could deadlock. Returns for how many
// micro-batches it has proved that they cannot: all, unless they are very many.
int prove_free_of_deadlock(const Workload& workload);

}  // namespace plait
