#pragma once

// A large job has too many candidates to plan them all. A rough estimate picks those to plan.

#include <map>
#include <memory>
#include <tuple>

#include "schedules/planning/candidates.h"
#include "schedules/planning/rank_cost.h"

namespace plait {

// The candidates' training graphs. Those that differ only in their batches or data ranks share one.
class GraphCache {
 public:
  explicit GraphCache(const Workload& workload) : workload_(workload) {}

  std::shared_ptr<const Graph> graph_of(const Candidate& candidate);

 private:
  const Workload& workload_;
  std::map<std::tuple<int, int, int, int, int, bool, double>, std::shared_ptr<const Graph>> graphs_;
};

// These only order a search, and are never shown.
struct RoughCost {
  double step_s = 0;
  double memory_bytes = 0;
};

// Compiles one micro-batch of the model with no data, expert or pipeline ranks, and scales its
// cost.
class RoughCostModel {
 public:
  RoughCostModel(const SearchSpace& space, GraphCache& graphs, const Machine& machine)
      : space_(space), graphs_(graphs), machine_(machine) {}

  RoughCost estimate(const Candidate& candidate);

 private:
  const RankCost& one_micro_batch(Candidate candidate, double recompute);

  void weigh_parameters(const Graph& graph);
  double expert_exchange_s(const Candidate& candidate) const;

  const SearchSpace& space_;
  GraphCache& graphs_;
  const Machine& machine_;
  std::map<std::tuple<int, int, bool, double, int>, RankCost> known_;
  double experts_share_ = 0;    // Of the parameters.
  double embedding_share_ = 0;  // Likewise. It is taken to be the largest matrix but theirs.
  std::shared_ptr<const Graph> graph_;  // Of any candidate.
};

}  // namespace plait
