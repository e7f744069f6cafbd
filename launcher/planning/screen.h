#pragma once

// A large job has too many candidates to plan them all. This guesses which deserve it.

#include <map>
#include <memory>
#include <tuple>

#include "launcher/planning/candidates.h"
#include "launcher/planning/rank_cost.h"

namespace plait {

// Turns candidates into what the compiler takes, and shares graphs among them.
class CandidateCompiler {
 public:
  CandidateCompiler(const Config& config, const Registry& registry, const Model& model,
                    const Machine& machine)
      : config_(config), registry_(registry), model_(model), machine_(machine) {}

  Workload workload_of(const Candidate& candidate) const;
  std::shared_ptr<const Graph> graph_of(const Candidate& candidate);

 private:
  const Config& config_;
  const Registry& registry_;
  const Model& model_;
  const Machine& machine_;
  std::map<std::tuple<int, int, int, bool, double>, std::shared_ptr<const Graph>> graphs_;
};

// These only order a search, and are never shown.
struct Guess {
  double step_s = 0;
  double memory_bytes = 0;
};

// Compiles one micro-batch of the model with no data or pipeline ranks, and scales that.
class Screen {
 public:
  Screen(CandidateCompiler& compiler, const Config& config, int layers, const Machine& machine)
      : compiler_(compiler), config_(config), layers_(layers), machine_(machine) {}

  Guess guess(const Candidate& candidate);

 private:
  const RankCost& probe(Candidate candidate, double recompute);

  CandidateCompiler& compiler_;
  const Config& config_;
  int layers_;
  const Machine& machine_;
  std::map<std::tuple<int, bool, double, int>, RankCost> probes_;
};

}  // namespace plait
