// A run folder says truly what was trained: from which model, with which settings, and to what end.

#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class RunOrigin : public ::testing::Test {
 protected:
  // Two models of one shape.
  RunOrigin() {
    for (const auto& [name, steps] : {std::pair{"a", 1}, {"b", 2}}) {
      const TinyRun base;
      base.train(steps);
      EXPECT_EQ(run_plait({"export", base.folder(), run.scratch() / name}).status, 0);
    }
  }

  Job from(const std::string& name) const {
    return {1, {"model.pretrained=" + (run.scratch() / name).string(), "data.tokenizer=bytes"}};
  }

  TinyRun run;
};

TEST_F(RunOrigin, AnotherBaseIsRefusedAndChangesNothing) {
  run.train(2, from("a"));
  const auto before = files_in(run.folder());
  for (const Index steps : {2, 4}) {
    expect_error(run.attempt(steps, from("b")), 2, {"model.pretrained", "another output"});
  }
  expect_error(run.attempt(4, from("run")), 2, {"model.pretrained", "another output"});
  fs::remove_all(run.scratch() / "a");
  expect_error(run.attempt(4, from("b")), 2, {"model.pretrained", "another output"});
  EXPECT_TRUE(files_in(run.folder()) == before);

  const TinyRun fresh;
  fresh.train(1);
  expect_error(fresh.attempt(2, from("b")), 2, {"model.pretrained", "began without it"});
}

TEST_F(RunOrigin, ABaseThatHasMovedOrGoneIsNoOther) {
  const TinyRun straight;
  straight.train(8, from("a"));
  run.train(2, from("a"));
  fs::rename(run.scratch() / "a", run.scratch() / "moved");
  run.train(4, from("moved"));
  fs::remove_all(run.scratch() / "moved");
  run.train(6, from("moved"));
  run.train(8, from("elsewhere/moved"));
  expect_curve(run.metrics(), straight.metrics(), 8, 0);
  expect_error(run.attempt(9, from("b")), 2, {"model.pretrained"});
}

TEST_F(RunOrigin, AModelsFolderIsNoOutput) {
  run.train(1, from("a"));
  for (const fs::path& folder : {run.scratch() / "a", run.scratch() / "b", run.checkpoint(1)}) {
    const auto before = files_in(folder);
    expect_error(run.attempt(1, {1, joined(from("a").overrides, {"output=" + folder.string()})}), 2,
                 {"model's folder"});
    EXPECT_TRUE(files_in(folder) == before);
  }
}

TEST(FinishedRun, NamesTheSettingsThatItDidNotUse) {
  const TinyRun run;
  run.train(2);
  EXPECT_THAT(run.train(2).out, Not(HasSubstr("not used")));
  EXPECT_THAT(run.train(2, {1, {"optimizer.lr=0.5"}}).out,
              AllOf(HasSubstr("were not used"), HasSubstr("optimizer.lr"), HasSubstr("0.5"),
                    HasSubstr("0.002")));
}

TEST(ShortRun, OfOneStepTrainsAtTheGivenRate) {
  const TinyRun run;
  const Outcome outcome = run.train(1, {1, {"optimizer={warmup_steps: 0, decay_steps: ~}"}});
  EXPECT_EQ(run.metrics().at(0).lr, 2e-3);
  EXPECT_THAT(outcome.out, HasSubstr("\ndone "));
}

TEST(ShortRun, ThatChangesNoWeightIsNotDone) {
  const TinyRun run;
  EXPECT_THAT(run.train(2, {1, {"optimizer.lr=0"}}).out,
              AllOf(Not(HasSubstr("\ndone ")), HasSubstr("No weight")));
}

TEST(SuggestedCommands, WorkAsPrintedForAnyFolder) {
  const TinyRun run;
  const Command in_scratch = {"env", "-C", run.scratch().path()};
  for (const char* name : {"try #2", "[old]", "x: y", "it's", "-a", "null"}) {
    const Job job = {1, {fmt::format("output=\"{}\"", name)}};
    const std::string out = run_command(joined(in_scratch, run.command(1, job))).out;
    const std::string commands = out.substr(out.find("Try next:") + 9);
    const Outcome outcome = run_command(joined(in_scratch, {"sh", "-ec", commands}));
    EXPECT_EQ(outcome.status, 0) << commands << outcome.err;
    EXPECT_TRUE(exists(run.scratch() / name / "report.html")) << name;
  }
}

}  // namespace
}  // namespace plait::testing
