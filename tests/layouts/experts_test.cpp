// Mixtures of experts. The property tests draw them along with everything else.

#include <algorithm>

#include <gmock/gmock.h>

#include "parallel/program/program.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

using ::testing::Each;

Trial sparse_trial(int experts, int per_token, const std::string& type = "qwen2_moe") {
  ModelRequest request = small_model(type, 0.1);
  request["heads"] = 6;
  request["experts"] = experts;
  request["experts_per_token"] = per_token;
  request["mlp_hidden"] = 27;
  Trial trial = make_trial(request, /*global_batch=*/8);
  trial.steps = 3;
  trial.workload.objective = with_balance_loss(Objective::causal, 1);
  trial.workload.optimizer.clip_norm = 0.1;
  return trial;
}

// Of equal probabilities the first wins, so a router of zeros sends all tokens to the first
// experts.
Trial with_blind_routers(Trial trial) {
  trial.steps = 1;
  trial.weights = [](Parameter parameter, const Region& region, std::span<float> out) {
    if (parameter.name.ends_with("router.weight")) parameter.deviation = 0;
    fresh_weights(7)(parameter, region, out);
  };
  return trial;
}

TEST(Experts, GradientsAreNotCountedTwiceOnAnyZeroStage) {
  for (const int data : {2, 4}) {
    for (const int zero : {0, 1, 2, 3}) {
      const Trial trial =
          on_layout(sparse_trial(5, 2), {.data = data, .zero = zero, .expert = 2}, 1);
      EXPECT_EQ(differences_from_one_rank(trial, world().group()), "") << describe(trial.workload);
    }
  }
}

TEST(Experts, TheBalanceLossIsTheSameOnEveryLayout) {
  Trial trial = sparse_trial(7, 3);
  trial.lengths = {11, 1, 4, 11, 7, 2, 10, 6};
  trial.workload.options.between_blocks = Sync::sequence;
  for (const Layout& layout : {Layout{},
                               {.pipeline = 2, .tensor = 3},
                               {.tensor = 2, .context = 3, .expert = 3},
                               {.data = 2, .zero = 3, .context = 3, .expert = 2}}) {
    EXPECT_EQ(differences_from_one_rank(on_layout(trial, layout, 2), world().group()), "")
        << describe(on_layout(trial, layout, 2).workload);
  }
}

// The first step's tokens all choose the first two experts. With the biases of that step, the
// second's choose the next two.
TEST(Experts, TheChoiceBiasFollowsTheWholeBatchsLoadOnEveryLayout) {
  Trial trial = with_blind_routers(sparse_trial(5, 2, "deepseek_v3"));
  trial.steps = 2;
  trial.workload.optimizer = {.lr = 0, .router_bias_rate = 0.25};
  for (const Layout& layout : {Layout{},
                               {.data = 2, .pipeline = 2, .tensor = 2, .zero = 1},
                               {.data = 2, .zero = 3, .context = 3, .expert = 2}}) {
    const TrialResult result = run_trial(on_layout(trial, layout, 2), world().group());
    if (world().rank() != 0) continue;
    EXPECT_THAT(result.final_weights.at("blocks.2.mlp.router.choice.bias"),
                ::testing::ElementsAre(0, 0, 0, 0, 0.5));
  }
}

TEST(Experts, NoTokenIsDroppedWhenAllGoToOneRank) {
  for (const int per_token : {1, 2}) {
    for (const bool exact : {false, true}) {
      for (const PipelineOrder order : {PipelineOrder::one_f_one_b, PipelineOrder::zero_bubble}) {
        Trial trial =
            on_layout(with_blind_routers(sparse_trial(9, per_token)),
                      {.data = 4, .pipeline = 2, .zero = 2, .order = order, .expert = 4}, 1);
        trial.workload.summation.is_exact = exact;
        trial.workload.options.recompute = 0.5;
        for (const Dispatch dispatch : {Dispatch::gather, Dispatch::all_to_all}) {
          trial.workload.dispatch = dispatch;
          trial.workload.overlap = dispatch == Dispatch::all_to_all;
          EXPECT_EQ(differences_from_one_rank(trial, world().group()), "")
              << describe(trial.workload);
        }
      }
    }
  }
}

// The first update gives the routers sight, so only the first step has overflow.
TEST(Experts, ARoutingThatOverflowsInOneStepNeedNotInTheNext) {
  for (const bool exact : {false, true}) {
    Trial trial = on_layout(with_blind_routers(sparse_trial(8, 2)), {.data = 4, .expert = 4}, 1);
    trial.workload.summation.is_exact = exact;
    trial.workload.dispatch = Dispatch::all_to_all;
    trial.workload.overlap = true;
    const TrialResult first = run_trial(trial, world().group());
    trial.steps = 2;
    const TrialResult second = run_trial(trial, world().group());
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "") << describe(trial.workload);
    if (first.steps.empty()) continue;
    EXPECT_DOUBLE_EQ(first.loss_terms.at("expert_load"), 4);
    EXPECT_LT(second.loss_terms.at("expert_load"), 4);
  }
}

TEST(Experts, OneThatGetsNoTokenHasNoGradient) {
  Trial trial = on_layout(with_blind_routers(sparse_trial(5, 1)), {.data = 2, .expert = 2}, 2);
  trial.lengths = {11, 1, 4, 11, 7, 2, 10, 6};
  const TrialResult result = run_trial(trial, world().group());
  if (result.steps.empty()) return;
  const std::vector<float>& gradient = result.gradients.at("blocks.1.mlp.experts.down.weight");
  const auto second = gradient.begin() + std::ssize(gradient) / 5;
  EXPECT_GT(*std::max_element(gradient.begin(), second), 0);
  EXPECT_THAT(std::vector(second, gradient.end()), Each(0));
  // One of five has all the choices, and every probability is a fifth.
  EXPECT_DOUBLE_EQ(result.loss_terms.at("expert_load"), 5);
  EXPECT_NEAR(result.loss_terms.at("balance_loss"), 1, 1e-6);
}

TEST(Experts, ARankHoldsOnlyItsOwn) {
  const Trial trial = on_layout(sparse_trial(7, 2, "mixtral"), {.data = 3, .expert = 3}, 1);
  for (const auto& [rank, experts] : {std::pair{0, 3}, {1, 2}, {2, 2}}) {
    const Program program = compile_training(trial.workload, rank);
    Index held = 0;
    for (const Shard& shard : program.shards) {
      if (program.parameters[shard.parameter].experts > 0) held += shard.region.size();
    }
    EXPECT_EQ(held, experts * /*layers=*/3 * /*matrices=*/3 * 36 * 27);
  }
}

TEST(Experts, ActivationsDoNotGrowWithTheWorstRouting) {
  const Trial trial = make_trial({.type = "mixtral",
                                  .fields = {{"layers", 16},
                                             {"hidden", 256},
                                             {"heads", 4},
                                             {"mlp_hidden", 1024},
                                             {"experts", 16},
                                             {"experts_per_token", 2},
                                             {"vocab", 256}}},
                                 8, 1024);
  const auto activations = [&](int expert) {
    const Program program = compile_training(
        with_micro_batches(on_layout(trial, {.data = 8, .expert = expert}, 1).workload, 1), 0);
    return static_cast<double>(memory_of(program, Allocation::Kind::scratch));
  };
  // A rank could get 8 times its share, and keeps 1.5 times.
  EXPECT_LT(activations(8) / activations(1), 1.6);
}

TEST(Experts, TooManyRanksAreRefusedWithTheMostThatWork) {
  const Trial trial = on_layout(sparse_trial(3, 2), {.data = 4, .expert = 4}, 1);
  EXPECT_THAT([&] { training_graph(trial.workload); }, refuses("3 experts", "3 or fewer"));
}

}  // namespace
}  // namespace plait::testing
