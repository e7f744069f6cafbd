#pragma once

// The ways in which a workload could run on a number of ranks. None changes what it learns.

#include <optional>
#include <vector>

#include "schedules/compile.h"

namespace plait {

struct Candidate {
  Layout layout;
  int grain = 64;
  bool sequence_parallel = false;
  double recompute = 0;
  int micro_batch = 1;
  bool offload = false;
};

// The choices that a search must leave as they are.
struct FixedChoices {
  std::optional<int> data;
  std::optional<int> context;
  std::optional<int> expert;
  std::optional<int> pipeline;
  std::optional<int> tensor;
  std::optional<int> zero;
  std::optional<int> chunks;
  std::optional<PipelineOrder> order;
  std::optional<int> grain;
  std::optional<bool> sequence_parallel;
  std::optional<double> recompute;
  std::optional<int> micro_batch;
  std::optional<bool> offload;
};

// The sizes that bound how a model can be split.
struct ModelShape {
  int layers = 1;
  int heads = 1;
  int mlp_hidden = 1;
  int vocabulary = 1;
  int experts = 0;
};

struct SearchSpace {
  Workload workload;  // Each candidate replaces its layout, micro-batch and schedule options.
  ModelShape model;
  int ranks = 1;
  FixedChoices fixed;
};

// Those worth considering. None offloads.
std::vector<Candidate> candidates_of(const SearchSpace& space);

Workload with_candidate(Workload workload, const Candidate& candidate);

}  // namespace plait
