// Experts, Muon and the deviation of fresh weights, as a user of `plait train` meets them.

#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Not;

std::vector<std::string> sparse(std::vector<std::string> more) {
  more.insert(more.begin(), {"model={type: qwen2_moe, hidden: 32, heads: 4, experts: 5, "
                             "experts_per_token: 2, expert_hidden: 20}"});
  return more;
}

TEST(Muon, StoresItsMomentumByNameAndMayTakeOverFromAdamW) {
  const TinyRun run;
  run.train(2, {1, sparse({})});
  const Outcome outcome =
      run.train(4, {2, sparse({"optimizer.type=muon", "parallel.expert.size=2"})});
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("optimizer.type"));
  const State state = read_state(run.checkpoint(4));
  for (const char* name :
       {"attention.qkv.weight", "mlp.experts.up.weight", "mlp.shared.down.weight"}) {
    EXPECT_THAT(state, Contains(Key(std::string("blocks.0.") + name + ":momentum")));
    EXPECT_THAT(state, Not(Contains(Key(std::string("blocks.0.") + name + ":first_moment"))));
  }
  for (const char* name :
       {"tokens.weight", "head.weight", "blocks.0.mlp.router.weight", "blocks.0.mlp_norm.weight"}) {
    EXPECT_THAT(state, Contains(Key(std::string(name) + ":second_moment")));
  }
}

TEST(Experts, FreshOnesAreBalancedAndPretrainedOnesOnlyIfAsked) {
  const TinyRun fresh;
  fresh.train(1, {1, sparse({})});
  const StepMetrics first = fresh.metrics().at(0);
  ASSERT_EQ(first.named.size(), 2);
  EXPECT_EQ(first.named[0].first, "balance_loss");
  EXPECT_NEAR(first.named[0].second, 0.01, 1e-3);
  EXPECT_THAT(first.named[1].second, ::testing::AllOf(::testing::Ge(1), ::testing::Le(2.5)));

  const TinyRun tuned;
  tuned.train(1, {1, sparse({"model.pretrained=" + fresh.folder().string(), "lora.rank=2"})});
  EXPECT_THAT(tuned.metrics().at(0).named, ::testing::ElementsAre(::testing::Key("expert_load")));
  EXPECT_THAT(read_state(tuned.checkpoint(1)), Contains(Key("blocks.0.attention.qkv.lora.q.b")));

  const TinyRun asked;
  asked.train(
      1, {1, sparse({"model.pretrained=" + fresh.folder().string(), "train.balance_loss=0.1"})});
  EXPECT_NEAR(asked.metrics().at(0).named.at(0).second, 0.1, 1e-2);
}

TEST(Experts, AYamlScheduleSplitsThemAndTheContext) {
  const TinyRun whole;
  const TinyRun split;
  whole.train(3, {1, sparse({})});
  const Outcome outcome = split.train(
      3,
      {4,
       sparse(
           {"parallel={expert: {size: 2}, context: {size: 2}, tensor: {size: 2, grain: 4}}",
            "schedule=[{shard: blocks.*.mlp, split: experts}, {shard: blocks.*.mlp, split: hidden},"
            " {shard: blocks.*.attention, split: context, grain: 2}]"})});
  EXPECT_THAT(outcome.err, Not(HasSubstr("every rank")));
  expect_curve(split.metrics(), whole.metrics(), 3, 2e-5);
}

TEST(Experts, SizesThatCannotWorkAreRefusedByTheirKeys) {
  const TinyRun run;
  expect_error(run.attempt(1, {1, {"model.experts=4"}}), 2, {"model.experts", "no experts"});
  expect_error(run.attempt(1, {1, sparse({"model.experts_per_token=6"})}), 2,
               {"model.experts_per_token", "1 to 5"});
  expect_error(run.attempt(1, {1, sparse({"parallel.expert.size=2"})}), 2,
               {"parallel.expert.size", "mpirun -n 2"});
  expect_error(run.attempt(1, {1, sparse({"parallel.expert.size=6"})}), 2,
               {"parallel.expert.size", "only 5 experts"});
}

TEST(Experts, TheirKeysAreSaidToDoNothingInADenseModel) {
  const Outcome outcome =
      TinyRun().train(1, {2, {"train.balance_loss=0.1", "parallel.expert.size=2"}});
  EXPECT_THAT(outcome.err, HasSubstr("train.balance_loss"));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("parallel.expert.size"), HasSubstr("no experts")));
}

TEST(FreshWeights, HaveTheDeviationThatIsAskedFor) {
  const TinyRun run;
  run.train(1, {1, sparse({"model.init_std=0.1", "optimizer.lr=0"})});
  const State state = read_state(run.checkpoint(1));
  for (const char* name : {"tokens.weight", "head.weight", "blocks.1.attention.qkv.weight",
                           "blocks.1.mlp.experts.up.weight"}) {
    const std::vector<float>& x = state.at(name);
    EXPECT_NEAR(std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size()), 0.1,
                0.005)
        << name;
  }
}

}  // namespace
}  // namespace plait::testing
