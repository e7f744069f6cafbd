// `train.epochs` and `checkpoint.keep_best`.

#include <gmock/gmock.h>

#include "data/json.h"
#include "data/words.h"
#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

// The validation text shares no byte with the training text but the space, so its loss soon rises.
Command overfitting(const TinyRun& run) {
  const fs::path text = run.scratch().write("held-out.txt", "  ABC   DEF  GH   IJKL  M");
  return {"data.validation=" + text.string(), "train.eval_every=1", "optimizer.lr=0.02",
          "checkpoint={keep_best: true, keep: 1}"};
}

Index best_step_of(const TinyRun& run) {
  return std::ranges::min(run.metrics(), {}, [](const StepMetrics& step) { return *step.val_loss; })
      .step;
}

TEST(Best, IsKeptBesideTheNewestAcrossResumesAndALostLink) {
  const TinyRun run;
  run.train(20, {1, overfitting(run)});
  const Index best = best_step_of(run);
  ASSERT_GT(best, 1);
  ASSERT_LT(best, 20);
  fs::remove(run.folder() / "best");
  run.train(24, layout(2, 1, 1, overfitting(run)));
  ASSERT_EQ(best_step_of(run), best);
  EXPECT_EQ(fs::read_symlink(run.folder() / "best"), checkpoint_name(best));
  EXPECT_THAT(run.checkpoints(), ElementsAre(checkpoint_name(best), checkpoint_name(24)));

  const Outcome outcome =
      run_plait({"eval", "model.pretrained=" + (run.folder() / "best").string(),
                 overfitting(run)[0], "data.seq_len=8", "train.device=cpu", "--json"});
  EXPECT_NEAR(parse_json(outcome.out, "the output")["loss"], *run.metrics()[best - 1].val_loss,
              1e-6);

  run.train(26, {1, {"checkpoint.keep=1"}});
  EXPECT_THAT(run.checkpoints(), ElementsAre(checkpoint_name(best), checkpoint_name(26)));
}

TEST(Best, IsMeasuredAgainOnOtherValidationDataAndNeverRemoved) {
  const TinyRun run;
  const Command settings = overfitting(run);
  run.train(20, {1, settings});
  const std::string best = checkpoint_name(best_step_of(run));
  run.scratch().write("held-out.txt", run.scratch().read("held-out.txt") + "  NOP QR ");
  run.train(22, layout(2, 1, 1, settings));
  EXPECT_EQ(fs::read_symlink(run.folder() / "best"), best);

  // On the training text, later is better.
  run.train(24,
            {1, joined(settings, {"data.validation=" + (run.scratch() / "corpus.txt").string()})});
  EXPECT_GT(fs::read_symlink(run.folder() / "best"), checkpoint_name(22));
  EXPECT_EQ(fs::read_symlink(run.folder() / ("best-" + best)), best);
  EXPECT_THAT(run.checkpoints(), ::testing::Contains(best));

  const TinyRun straight;
  straight.train(24, {1, settings});
  expect_curve(run.metrics(), straight.metrics(), 24, 1e-4);
}

TEST(Best, ALinkToSomethingElseKeepsNoCheckpoint) {
  const TinyRun run;
  run.train(0);
  ASSERT_THAT(run.checkpoints(), ElementsAre(checkpoint_name(0)));
  fs::create_symlink(run.scratch() / "corpus.txt", run.folder() / "notes");
  run.train(2, {1, {"checkpoint.keep=1"}});
  EXPECT_THAT(run.checkpoints(), ElementsAre(checkpoint_name(2)));
}

TEST(Best, NeedsValidationDataAndItsName) {
  const TinyRun run;
  expect_error(run.attempt(1, {1, {"checkpoint.keep_best=true"}}), 2,
               {"keep_best", "data.validation"});
  run.scratch().write("run/best/notes.txt", "mine");
  expect_error(run.attempt(1, {1, overfitting(run)}), 2, {"checkpoint.keep_best", "run/best"});
  EXPECT_EQ(run.scratch().read("run/best/notes.txt"), "mine");
}

TEST(Epochs, ThatMakeHardlyAnyStepsArePointedOut) {
  const TinyRun run;
  Command arguments = run.arguments(0, {1, {"train.epochs=0.3"}});
  std::erase(arguments, "train.steps=0");
  EXPECT_THAT(
      run_plait(joined({"train"}, arguments)).err,
      ::testing::AllOf(::testing::HasSubstr("2 steps"), ::testing::HasSubstr("40 samples")));
}

TEST(Epochs, AreRoundedUpToStepsLoggedAndEachValidated) {
  const TinyRun run;
  Command arguments = run.arguments(0, {1, {overfitting(run)[0], "train.epochs=2.5"}});
  expect_error(run_plait(joined({"train"}, arguments)), 2, {"train.epochs", "train.steps"});
  std::erase(arguments, "train.steps=0");
  ASSERT_EQ(run_plait(joined({"train"}, arguments)).status, 0);

  // 40 samples in batches of 6.
  std::vector<Index> validated;
  for (const StepMetrics& step : run.metrics()) {
    if (step.val_loss) validated.push_back(step.step);
  }
  EXPECT_THAT(validated, ElementsAre(7, 14, 17));
  const std::string lines = run.scratch().read("run/metrics.jsonl");
  std::string_view rest = lines;
  EXPECT_EQ(parse_json(take_line(rest), "metrics.jsonl")["epoch"], 0.15);

  const fs::path recorded = run.folder() / "config.yaml";
  ASSERT_EQ(run_plait({"train", recorded, "train.epochs=3"}).status, 0);
  EXPECT_EQ(run.saved_step(), 20);
  ASSERT_EQ(run_plait({"train", recorded, "train.steps=21"}).status, 0);
  EXPECT_EQ(run.saved_step(), 21);
}

}  // namespace
}  // namespace plait::testing
