#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "schedules/passes/graph_passes.h"
#include "schedules/pattern.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/errors.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;

Workload small_gpt(const Layout& layout = {}) {
  return on_layout(make_trial(small_model("gpt2", 0.1)), layout, 2).workload;
}

auto compiling(const std::function<void(Schedule&)>& primitives, Layout layout = {.tensor = 2}) {
  Workload workload = small_gpt(layout);
  workload.schedule = [=](Schedule& s, const ScheduleOptions&) { primitives(s); };
  return [=] { training_graph(workload); };
}

TEST(Pattern, StarsAndBraces) {
  EXPECT_TRUE(matches("blocks.*", "blocks.12"));
  EXPECT_FALSE(matches("blocks.*", "blocks.1.mlp"));
  EXPECT_FALSE(matches("blocks.1", "blocks.12"));
  EXPECT_TRUE(matches("**.up", "blocks.1.mlp.up"));
  EXPECT_TRUE(matches("*.*.*_norm", "blocks.1.mlp_norm"));
  EXPECT_TRUE(matches("{tokens, head}", "head"));
  EXPECT_TRUE(matches("blocks.{0,{1,2}.mlp}", "blocks.2.mlp"));
  EXPECT_FALSE(matches("{tokens,head}", "tokenshead"));
  EXPECT_FALSE(matches("{head", "head"));
}

TEST(Schedule, APatternThatMatchesNothingNamesTheNearestPath) {
  EXPECT_THAT(compiling([](Schedule& s) { s.select("blocks.1.mpl.up", "a.yaml:7").sync(); }),
              refuses("a.yaml:7", "'blocks.1.mpl.up'", "'blocks.1.mlp.up'"));
  EXPECT_EQ(nearest_path("**.dwon", {"head", "blocks.0.mlp.down"}), "blocks.0.mlp.down");
  EXPECT_EQ(nearest_path("block.*.mlp", {"blocks.0", "blocks.0.mlp"}), "blocks.0.mlp");
  EXPECT_EQ(nearest_path("encoder.*", {"head", "blocks.0.mlp.down"}), "");
}

TEST(Schedule, AConflictNamesBothModules) {
  EXPECT_THAT(compiling([](Schedule& s) { s["blocks.1.mlp.up"].shard(Split::output); }),
              refuses("blocks.1.mlp.down: placement conflict", "blocks.1.mlp gives"));
  EXPECT_THAT(compiling([](Schedule& s) {
                s["blocks.2.mlp.up"].shard(Split::output, 64);
                s["blocks.2.mlp.down"].shard(Split::input, 8);
              }),
              refuses("blocks.2.mlp.down", "(72, 72)", "(64, 80)"));
  EXPECT_THAT(compiling([](Schedule& s) { s["blocks.0.attention.qkv"].shard(Split::output); }),
              refuses("blocks.0.attention.core: placement conflict"));
}

TEST(Schedule, PrimitivesThatDoNotApplyAreRefused) {
  EXPECT_THAT(compiling([](Schedule& s) { s["norm"].shard(Split::output); }),
              refuses("norm: placement conflict", "norm.weight"));
  EXPECT_THAT(compiling([](Schedule& s) { s["head"].shard(Split::heads); }),
              refuses("head ", "no heads"));
  EXPECT_THAT(compiling([](Schedule& s) { s["dropout"].shard(Split::input); }),
              refuses("dropout", "no parameters"));
  EXPECT_THAT(compiling([](Schedule& s) { s["head"].replace(flash_attention()); }),
              refuses("'head'", "replacement"));
  EXPECT_THAT(compiling([](Schedule& s) {
                s["tokens"].shard(Split::vocabulary);
                s["head"].shard(Split::input);
              }),
              refuses("head", "tokens.weight"));
}

TEST(Schedule, CutsMustMakeThePipelinesStages) {
  EXPECT_THAT(compiling([](Schedule& s) { s["blocks.0"].cut(); }, {.pipeline = 3}),
              refuses("3 stages", "make 2"));
  EXPECT_THAT([] { training_graph(small_gpt({.pipeline = 8})); }, refuses("8", "only 7"));
}

TEST(Balance, MinimisesTheCostliestStageAndEvensOutTheRest) {
  EXPECT_THAT(balanced_starts({1, 1, 1, 1, 1, 1}, 3), ElementsAre(0, 2, 4));
  EXPECT_THAT(balanced_starts({1, 1, 1, 1, 9}, 3), ElementsAre(0, 2, 4));
  EXPECT_THAT(balanced_starts({5, 0, 0}, 3), ElementsAre(0, 1, 2));
}

TEST(Balance, EqualsTheBestOfAllDivisions) {
  // The costliest stage, and then the sum of squares.
  const auto score = [](const std::vector<double>& costs, std::vector<int> starts) {
    starts.push_back(std::ssize(costs));
    std::pair<double, double> total;
    for (std::size_t stage = 1; stage < starts.size(); ++stage) {
      EXPECT_LT(starts[stage - 1], starts[stage]);
      const double cost =
          std::reduce(costs.begin() + starts[stage - 1], costs.begin() + starts[stage]);
      total = {std::max(total.first, cost), total.second + cost * cost};
    }
    return total;
  };
  std::mt19937 dice(1);
  for (int draw = 0; draw < 300; ++draw) {
    std::vector<double> costs(1 + dice() % 10);
    for (double& cost : costs) cost = dice() % 3 == 0 ? 0 : dice() % (draw % 2 == 0 ? 4 : 100);
    std::map<int, std::pair<double, double>> best;  // By the number of stages.
    for (unsigned cuts = 1; cuts < 1U << costs.size(); cuts += 2) {
      std::vector<int> starts;
      for (int piece = 0; piece < std::ssize(costs); ++piece) {
        if ((cuts >> piece & 1U) != 0) starts.push_back(piece);
      }
      auto& known = best.try_emplace(std::ssize(starts), score(costs, starts)).first->second;
      known = std::min(known, score(costs, starts));
    }
    for (const auto& [stages, expected] : best) {
      const std::vector<int> starts = balanced_starts(costs, stages);
      ASSERT_EQ(starts.size(), stages);
      EXPECT_EQ(starts[0], 0);
      EXPECT_EQ(score(costs, starts), expected) << "draw " << draw << ", " << stages << " stages";
    }
  }
}

TEST(Balance, CountsTheHead) {
  ModelRequest request = awkward_model("gpt2", 0);
  request["vocab"] = 5 * 12 * 72;  // The head costs about five blocks, so 14 are halved.
  const Graph graph = training_graph(on_layout(make_trial(request), {.pipeline = 2}, 1).workload);
  EXPECT_EQ(block_of(std::ranges::find(graph.nodes, 1, &Node::stage)->path), "blocks.7");
}

TEST(Flops, EqualTheFormulaForAStandardGpt) {
  const double sequence = 11;
  const double layers = 3;
  const double hidden = 36;
  EXPECT_DOUBLE_EQ(
      training_flops_per_token(training_graph(small_gpt({2, 2, 2})), 11),
      72 * layers * hidden * hidden * (1 + sequence / (6 * hidden) + 101 / (12 * layers * hidden)));
}

}  // namespace
}  // namespace plait::testing
