// What a run folder and the console say stays true.

#include <cmath>

#include <gmock/gmock.h>

#include "launcher/training/advice.h"
#include "tests/checkpoint/tiny_run.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(Record, ACommandThatTrainsNothingChangesNothing) {
  const TinyRun run;
  run.train(4, {1, {"checkpoint.every=2"}});
  fs::remove(run.checkpoint(4) / checkpoint_index_name);
  const auto before = files_in(run.folder());
  const Outcome outcome = run.train(2, {2, {"optimizer.lr=9", "train.profile=true"}});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("completed"), HasSubstr("step 2")));
  EXPECT_TRUE(files_in(run.folder()) == before);
}

TEST(Record, NorDoesAJobThatFailsInItsFirstStep) {
  const TinyRun run;
  run.train(4, {1, {"checkpoint.every=2"}});
  fs::remove_all(run.checkpoint(4));
  const auto before = files_in(run.folder());
  // Of these ids, only one that opening the file does not look at is beyond the vocabulary.
  std::string ids(4 << 20, '\0');
  ids[2 * 700'001 + 1] = 0x7f;
  const Outcome outcome =
      run.attempt(4, {1,
                      {"data.train=" + run.scratch().write("ids.bin", ids).string(),
                       "checkpoint.allow_changed_data=true", "data.shuffle=false",
                       "train.global_batch=90000", "train.micro_batch=90"}});
  EXPECT_EQ(outcome.status, 2) << outcome.err;
  EXPECT_TRUE(files_in(run.folder()) == before);
}

TEST(Record, TheConsoleStaysOutOfItWhenTheStandardDescriptorsAreClosed) {
  const TinyRun run;
  EXPECT_EQ(run_command(joined({"sh", "-c", "\"$@\" <&- >&- 2>&-", "sh"}, run.command(3))).status,
            0);
  EXPECT_EQ(run.metrics().size(), 3);
  EXPECT_EQ(run.scratch().read("run/plait.lock"), "");
}

TEST(Record, AStepInWhichNoTokenCountsChangesNothing) {
  for (Job job : {Job{}, layout(2, 2, 1, {"parallel.data.zero=1"})}) {
    const TinyRun run;
    // A step takes 48 tokens, so steps 2 to 8 lie within the second prompt.
    const fs::path pairs = run.scratch().write(
        "pairs.jsonl", fmt::format("{{\"prompt\": \"a\", \"completion\": \"b\"}}\n"
                                   "{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n",
                                   std::string(400, 'p'), std::string(200, 'c')));
    job.overrides = joined(
        job.overrides, {"data.train=" + pairs.string(), "data={shuffle: false, packing: stream}",
                        "checkpoint.every=1", "checkpoint.keep=9"});
    EXPECT_THAT(run.train(8, job).out, HasSubstr("skipped: no token"));
    run.train(9, job);
    for (const StepMetrics& step : run.metrics()) {
      const bool is_empty = step.step > 1 && step.step < 9;
      EXPECT_EQ(step.skipped, is_empty) << step.step;
      EXPECT_EQ(step.empty, is_empty) << step.step;
      EXPECT_EQ(std::isnan(step.loss), is_empty) << step.step;
    }
    EXPECT_TRUE(read_state(run.checkpoint(8)) == read_state(run.checkpoint(1)));
    EXPECT_EQ(Checkpoint(run.checkpoint(9)).info().adam_count, 2);
    const Command parity =
        joined({"parity", "--against=" + run.folder().string()}, run.arguments(9, job));
    const Outcome checked = run_command(plait_command(parity, job.ranks));
    EXPECT_EQ(checked.status, 0) << checked.out << checked.err;
  }
}

TEST(Record, ACorpusThatChangesStopsTheRunWithEveryStepSaved) {
  const TinyRun run, unchanged;
  const std::string original = run.scratch().read("corpus.txt");
  Process job(run.command(endless, {2}));
  run.await_step(3, job);
  run.scratch().write("corpus.txt", std::string(original.size(), 'a'));
  expect_error(job.wait(), 2, {"corpus.txt", "changed"});
  const Index steps = std::ssize(run.metrics());
  EXPECT_EQ(run.saved_step(), steps);

  run.scratch().write("corpus.txt", original);
  run.train(steps + 2, {2});
  unchanged.train(steps + 2, {2});
  expect_curve(run.metrics(), unchanged.metrics(), steps + 2, 0);
}

TEST(Record, ValidationDataThatCannotBeReadStopsTheRunWithEveryStepSaved) {
  const TinyRun run;
  // The check at the start reads the first 65,536 tokens of so long a file, but not the next.
  const fs::path tokens =
      run.scratch().write("held-out.bin", std::string(2 * 65'599, '\0') + "\1\1");
  fs::resize_file(tokens, 20'000'000);
  const Command validating = {"data.validation=" + tokens.string(), "train.eval_every=2",
                              "model.vocab=256", "train.global_batch=600"};
  expect_error(run.attempt(5, {2, validating}), 2, {"held-out.bin", "token 65599", "id 257"});
  EXPECT_EQ(run.saved_step(), 2);
}

TEST(LearningRate, ThatJumpsOrIsZeroOnResumingIsPointedOut) {
  const TinyRun run;
  const Command to_the_end = {"optimizer.warmup_steps=0", "optimizer.decay_steps=~"};
  run.train(4, {1, to_the_end});
  EXPECT_THAT(run.train(8, {1, to_the_end}).err,
              AllOf(HasSubstr("0 at step 4"), HasSubstr("0.000617 at step 5"),
                    HasSubstr("optimizer.decay_steps")));
  EXPECT_EQ(run.train(10, {1, {"optimizer.warmup_steps=0", "optimizer.decay_steps=8"}}).err,
            "Warning: the learning rate is 0 from step 9 on, so those steps learn nothing. Raise "
            "optimizer.decay_steps from 8 to 10, or set optimizer.min_lr.\n");
}

TEST(LearningRate, ThatKeepsItsCourseIsNot) {
  const OptimizerSettings settings{.lr = 1, .warmup_steps = 2, .decay_steps = 6};
  for (Index step = 2; step <= 6; ++step) {
    EXPECT_EQ(reports_of(warn_of_learning_rate, settings, Range{step, 7},
                         learning_rate(settings, step - 1)),
              "");
  }
  EXPECT_EQ(reports_of(warn_of_learning_rate, OptimizerSettings{.lr = 1, .decay_steps = 1010},
                       Range{1001, 1011}, 0.0),
            "");
}

}  // namespace
}  // namespace plait::testing
