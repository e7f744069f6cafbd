#include <gmock/gmock.h>

#include "launcher/training/advice.h"
#include "tests/checkpoint/tiny_run.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// Steps 1 to 9, with 2 of warm-up, for a rate that falls from 4 to 1 by step 8.
std::vector<double> rates(Decay decay, Index cooldown) {
  const OptimizerSettings settings{.lr = 4,
                                   .min_lr = 1,
                                   .warmup_steps = 2,
                                   .decay = decay,
                                   .decay_steps = 8,
                                   .cooldown_steps = cooldown};
  std::vector<double> course;
  for (Index step = 1; step <= 9; ++step) course.push_back(learning_rate(settings, step));
  return course;
}

auto are(const std::vector<double>& expected) { return Pointwise(DoubleNear(1e-12), expected); }

TEST(Cooldown, HoldsTheRateAndThenFallsInTheShapeOfTheDecay) {
  EXPECT_THAT(rates(Decay::linear, 3), are({2, 4, 4, 4, 4, 3, 2, 1, 1}));
  EXPECT_THAT(rates(Decay::cosine, 3), are({2, 4, 4, 4, 4, 3.25, 1.75, 1, 1}));
  EXPECT_THAT(rates(Decay::constant, 3), are({2, 4, 4, 4, 4, 4, 4, 4, 4}));
  EXPECT_THAT(rates(Decay::linear, 0), are({2, 4, 4, 4, 4, 4, 4, 1, 1}));
  EXPECT_THAT(rates(Decay::linear, 100), are({2, 4, 3.5, 3, 2.5, 2, 1.5, 1, 1}));
}

TEST(Cooldown, ThatCannotBeAsAskedIsPointedOut) {
  EXPECT_EQ(reports_of(warn_of_cooldown,
                       OptimizerSettings{.warmup_steps = 2, .decay_steps = 8, .cooldown_steps = 6}),
            "");
  EXPECT_EQ(
      reports_of(warn_of_cooldown,
                 OptimizerSettings{.warmup_steps = 9, .decay = Decay::constant, .decay_steps = 8}),
      "");
  EXPECT_THAT(
      reports_of(warn_of_cooldown,
                 OptimizerSettings{.warmup_steps = 2, .decay_steps = 8, .cooldown_steps = 7}),
      HasSubstr("only the 6 steps"));
  EXPECT_THAT(TinyRun().train(1, {1, {"optimizer={decay: constant, cooldown_steps: 3}"}}).err,
              AllOf(HasSubstr("optimizer.decay"), HasSubstr("constant")));
}

// As docs/checkpoints.md tells a user to.
TEST(Cooldown, BranchedFromAStableCheckpointEqualsARunThatHadItFromTheStart) {
  const TinyRun stable;
  stable.train(12, {1, {"optimizer.decay=constant", "checkpoint={every: 4, keep: 3}"}});
  const auto files_before = files_in(stable.folder());
  const auto branch = [&](const TinyRun& into, const Command& overrides) {
    create_directory(into.folder());
    fs::copy(stable.checkpoint(8), into.checkpoint(8));
    fs::copy(stable.folder() / metrics_file_name, into.folder());
    return run_plait(joined({"train", stable.folder() / "config.yaml", "train.steps=11",
                             "output=" + into.folder().string()},
                            overrides));
  };
  const Command cooldown = {"optimizer={decay: linear, decay_steps: 11, cooldown_steps: 3}"};
  const TinyRun cooled;
  const Outcome outcome = branch(cooled, cooldown);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(files_in(stable.folder()), files_before);

  const TinyRun direct;
  direct.train(11, {1, cooldown});
  expect_curve(cooled.metrics(), direct.metrics(), 11, 0);
  EXPECT_NEAR(cooled.metrics().at(8).lr, 2e-3 * 2 / 3, 1e-15);
  EXPECT_EQ(read_state(cooled.checkpoint(11)), read_state(direct.checkpoint(11)));

  EXPECT_THAT(branch(TinyRun(), joined(cooldown, {"optimizer.cooldown_steps=4"})).err,
              AllOf(HasSubstr("0.002 at step 8"), HasSubstr("0.001"), HasSubstr("steps to 12")));
}

}  // namespace
}  // namespace plait::testing
