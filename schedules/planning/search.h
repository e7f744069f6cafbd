#pragma once

// Finds the fastest ways to run a workload within a machine's memory.

#include <optional>
#include <vector>

#include "schedules/planning/candidates.h"
#include "schedules/planning/plan.h"

namespace plait {

constexpr Index most_choices = 100'000;

struct Choice {
  Candidate candidate;
  Plan plan;
  // The estimated step time, but 1% longer if the plan leaves under a gigabyte free, where an
  // error of the estimate or another program would make the job fail.
  double rated_s = 0;
  std::optional<double> measured_s = {};  // A step's time, once it has been run.
};

struct SearchResult {
  std::vector<Choice> fitting;  // By `rated_s`.
  Index candidates = 0;
  Index planned = 0;
};

// Plans the most promising candidates: until `wanted` fit and none promises to be faster, and then
// for as long as that is cheap. A candidate is left out if it would also fit with less
// recomputation. The result depends on the arguments alone, so all ranks find the same.
SearchResult search_layouts(const SearchSpace& space, const Machine& machine, Index wanted);

// At most `count` of the fastest, in their order. Estimates err most between different data,
// pipeline and tensor sizes, so a near rival with other sizes beats one more variant of the same.
std::vector<Choice> shortlist(const std::vector<Choice>& fitting, Index count);

}  // namespace plait
