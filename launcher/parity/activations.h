#pragma once

// Compares the values at the boundaries of modules, and their gradients, between two runs whose
// layouts differ. A whole batch's would not fit in memory, so each is summed up in a sketch.

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "parallel/runtime/executor.h"

namespace plait {

// Of a matrix with a row for each token of the global batch. The sketches of its parts add up.
struct Sketch {
  // Random projections. Their length is the matrix's, to about a tenth, and so it is for the
  // difference of two.
  std::array<double, 64> projections{};
  std::uint64_t hash = 0;  // Differs if any element does.

  void add_row(Index token, Index first_feature, std::span<const float> values);
};

struct ProbedValue {
  Probe probe;
  Sketch value;
  Sketch gradient;
};

// Sketches what a program with probes shows, for as long as this lives.
class Sketcher {
 public:
  // `values` has an entry for each of the graph's probes, and gets this rank's parts.
  Sketcher(Executor& executor, std::vector<ProbedValue>& values, Range samples, Index sequence);
  ~Sketcher() { executor_.observe({}); }
  Sketcher(const Sketcher&) = delete;
  Sketcher& operator=(const Sketcher&) = delete;

 private:
  void look_at(const Tensor& copy);

  Executor& executor_;
  Range samples_;  // This rank's, in the global batch.
  Index sequence_;
  std::vector<ProbedValue>& values_;
  std::map<BufferId, int> turns_;  // How often each copy has been made.
};

// Collective. Adds up the ranks' parts. Those that ran no program give empty sketches.
void sum_over_ranks(std::vector<ProbedValue>& values, ProcessGroup& world);

struct ActivationDifference {
  std::string module;   // What computes a value, or what its gradient first comes back through.
  double relative = 0;  // The length of the difference, over that of the baseline.
};

struct ActivationDifferences {
  std::vector<ActivationDifference> values;     // In the order of the forward pass.
  std::vector<ActivationDifference> gradients;  // In that of the backward pass.
};

// Of the boundaries that both have. If `exact`, a difference is above 0 wherever a bit differs.
ActivationDifferences compare_activations(const std::vector<ProbedValue>& run,
                                          const std::vector<ProbedValue>& baseline, bool exact);

}  // namespace plait
