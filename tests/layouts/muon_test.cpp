// Muon on shards. The property tests draw it along with everything else.

#include <algorithm>
#include <numeric>

#include <gtest/gtest.h>

#include "tests/layouts/harness/trial.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

Trial muon_trial(const std::string& type) {
  ModelRequest request = small_model(type, 0.1);
  request["heads"] = 6;
  request["kv_heads"] = 2;
  Trial trial = make_trial(request);
  trial.steps = 5;
  trial.workload.optimizer.type = OptimizerType::muon;
  trial.workload.optimizer.lr = 1e-2;
  return trial;
}

TEST(Muon, OrthogonalisesWholeMatricesOnEveryLayout) {
  for (const bool exact : {false, true}) {
    for (const Layout& layout : {Layout{.tensor = 3},
                                 {.data = 3, .zero = 1},
                                 {.data = 3, .zero = 3},
                                 {.data = 2, .tensor = 3, .zero = 2, .expert = 2}}) {
      Trial trial = on_layout(muon_trial("qwen2_moe"), layout, 1);
      trial.workload.summation.is_exact = exact;
      EXPECT_EQ(differences_from_one_rank(trial, world().group()), "") << describe(trial.workload);
    }
  }
}

TEST(Muon, MoreExpertsOfOneShapeTakeNoMoreKernels) {
  const auto kernels = [](int experts) {
    ModelRequest request = small_model("mixtral", 0);
    request["experts"] = experts;
    Workload workload = make_trial(request).workload;
    workload.optimizer.type = OptimizerType::muon;
    return compile_training(workload, 0)[Routine::update].size();
  };
  EXPECT_EQ(kernels(16), kernels(8));
}

TEST(Muon, NoRankRepeatsAnothersWork) {
  const auto flops = [](const Layout& layout) {
    const Workload workload = on_layout(muon_trial("mixtral"), layout, 1).workload;
    std::vector<double> by_rank(layout.ranks());
    for (int rank = 0; rank < layout.ranks(); ++rank) {
      const Program program = compile_training(workload, rank);
      for (const Instruction& instruction : program[Routine::update]) {
        if (const auto* kernel = std::get_if<Kernel>(&instruction))
          by_rank[rank] += executed_flops(*kernel);
      }
    }
    return by_rank;
  };
  const double whole = flops({})[0];
  for (const Layout& layout :
       {Layout{.data = 3, .tensor = 2}, {.data = 2, .zero = 3, .context = 2, .expert = 2}}) {
    const std::vector<double> by_rank = flops(layout);
    EXPECT_DOUBLE_EQ(std::reduce(by_rank.begin(), by_rank.end()), whole);
    EXPECT_LT(std::ranges::max(by_rank), 1.2 * whole / layout.ranks());
  }
}

}  // namespace
}  // namespace plait::testing
