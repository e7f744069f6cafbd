#include <cstdlib>

#include <gmock/gmock.h>

#include "data/weights/checkpoint.h"
#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(Resume, TenStepsEqualFiveAndFiveBitForBit) {
  for (const Job& job :
       {Job{}, layout(2, 2, 2, {"parallel.data.zero=1", "parallel.tensor.sequence_parallel=true"}),
        layout(3, 1, 1, {"parallel.data.zero=3", "train.precision=bf16"})}) {
    SCOPED_TRACE(job.ranks);
    const TinyRun straight;
    straight.train(10, job);
    const TinyRun resumed;
    resumed.train(5, job);
    const std::string first_half = resumed.scratch().read("run/metrics.jsonl");
    EXPECT_THAT(resumed.train(10, job).out, HasSubstr("Resuming from step-000005"));

    expect_curve(resumed.metrics(), straight.metrics(), 10, 0);
    EXPECT_THAT(resumed.scratch().read("run/metrics.jsonl"), StartsWith(first_half));
    EXPECT_TRUE(read_state(resumed.checkpoint(10)) == read_state(straight.checkpoint(10)));
  }
}

TEST(Resume, EveryLayoutLoadsTheSameBits) {
  const TinyRun run;
  run.train(3, layout(2, 1, 2, {"parallel.data.zero=2"}));
  const State saved = read_state(run.checkpoint(3));
  Index step = 3;
  for (const Job& job : {layout(3, 1, 1, {"parallel.data.zero=3", "train.precision=bf16"}),
                         layout(1, 2, 3, {"parallel.tensor.grain=1"}),
                         layout(2, 3, 1, {"parallel.data.zero=1"}), layout(1, 1, 1)}) {
    Command resave = run.arguments(10, job);
    resave.insert(resave.begin(), RESAVE);
    EXPECT_EQ(run_command(under_mpirun(job.ranks, resave)).status, 0);
    EXPECT_TRUE(read_state(run.checkpoint(++step)) == saved) << step;
  }
  EXPECT_EQ(Checkpoint(run.checkpoint(step)).info().adam_count, 3);
  EXPECT_EQ(Checkpoint(run.checkpoint(step)).info().samples, 18);
}

TEST(Resume, TheCurveGoesOnAcrossLayoutsAndInAMovedFolder) {
  const TinyRun straight;
  straight.train(12);
  const TinyRun first;
  first.train(3, layout(1, 3, 1));
  first.train(6, layout(2, 1, 2, {"parallel.data.zero=3"}));
  const TinyRun moved;
  fs::rename(first.folder(), moved.folder());
  fs::remove(first.scratch() / "corpus.txt");
  moved.train(9, layout(1, 1, 3, {"parallel.tensor.grain=64"}));
  moved.train(12);
  expect_curve(moved.metrics(), straight.metrics(), 12, 1e-4);
}

TEST(Resume, ACheckpointOfEachFormatGoesOnAsItDid) {
  for (int version = 1; version <= checkpoint_version; ++version) {
    const fs::path fixture = source_path(fmt::format("tests/checkpoint/format-{}", version));
    const TinyRun run;
    fs::copy(fixture, run.folder(), fs::copy_options::recursive);
    const std::vector<StepMetrics> original = run.metrics();
    const Outcome outcome =
        run_plait({"train", fixture / "config.yaml", "output=" + run.folder().string(),
                   "data.train=" + (fixture / "corpus.txt").string(), "checkpoint.keep=1"});
    EXPECT_THAT(outcome.out, HasSubstr("Resuming from step-000003")) << outcome.err;
    expect_curve(run.metrics(), original, 8, 1e-4);
    EXPECT_THAT(run.checkpoints(), ElementsAre("step-000008"));
  }
}

TEST(Resume, ARunWithoutACheckpointStartsAgain) {
  const TinyRun run;
  run.train(4);
  fs::remove_all(run.checkpoint(4));
  EXPECT_THAT(run.train(2).out, AllOf(HasSubstr("again"), HasSubstr("step 1")));
  EXPECT_EQ(run.metrics().size(), 2);
}

TEST(Resume, NeedsNeitherThePretrainedModelNorTheTokenizerThatTheRunStartedFrom) {
  const TinyRun base;
  base.train(2, {1, {base.with_tokenizer()}});
  const Command tuning = {"model.pretrained=" + base.checkpoint(2).string()};
  const TinyRun straight;
  straight.train(4, {1, tuning});
  const TinyRun run;
  run.train(2, {1, tuning});

  fs::remove_all(base.scratch() / "tokenizer");
  base.train(
      3, {1, {"data.tokenizer=" + (base.scratch() / "tokenizer").string(), "checkpoint.keep=1"}});
  ASSERT_FALSE(exists(base.checkpoint(2)));
  run.train(3, {2, joined(tuning, {"checkpoint.keep=1"})});
  run.train(4, {1, tuning});
  expect_curve(run.metrics(), straight.metrics(), 4, 2e-5);
  EXPECT_TRUE(exists(run.checkpoint(4) / "merges.txt"));
  EXPECT_THAT(run.scratch().read("run/config.yaml"), HasSubstr(base.checkpoint(2).string()));

  // Naming another model is not resuming.
  expect_error(run.attempt(5, {1, {"model.pretrained=" + base.scratch().path().string()}}), 2,
               {"no model"});
}

TEST(Resume, NoFlagDropsTrainedWeights) {
  const TinyRun run;
  const Command allowed = {"checkpoint.allow_changed_model=true", "model.tie_embeddings=false"};
  run.train(2, {1, allowed});
  expect_error(run.attempt(4, {1, joined(allowed, {"model.layers=2"})}), 2, {"blocks.2.", "drop"});
  expect_error(run.attempt(4, {1, {allowed[0]}}), 2, {"head.weight", "drop"});
}

TEST(Resume, ARotaryModelMayChangeItsSequenceLength) {
  const TinyRun run;
  const auto train = [&](Index steps, int length, const Command& more = {}) {
    const Command model = {"model.type=llama", fmt::format("data.seq_len={}", length)};
    return run.train(steps, {1, joined(model, more)});
  };
  // The data has 40 samples of 8 tokens, so 8 steps of 6 are an epoch and 64 tokens.
  train(8, 8);
  EXPECT_THAT(train(9, 16).out,
              AllOf(HasSubstr("data.seq_len"), HasSubstr(" 8 "), HasSubstr(" 16")));
  EXPECT_EQ(Checkpoint(run.checkpoint(9)).info().samples, 20 + 4 + 6);
  train(10, 4, {"checkpoint.allow_changed_data=true"});
  const CheckpointInfo info = Checkpoint(run.checkpoint(10)).info();
  EXPECT_EQ(info.samples, 6);
  EXPECT_THAT(info.model, HasSubstr("\"max_positions\":16"));
  expect_error(run.attempt(11, {1, {"model.type=llama", "train.seed=1"}}), 2, {"train.seed 1"});
}

TEST(Resume, AnotherModelIsNamedAndRefusedUnlessAllowed) {
  const TinyRun run;
  run.train(2);
  const std::string config = run.scratch().read("run/config.yaml");
  expect_error(run.attempt(4, {2, {"model.layers=2"}}), 2, {"model.layers is 2", "with 3"});
  expect_error(run.attempt(4, {1, {"model.activation=relu"}}), 2, {"model.activation"});
  expect_error(run.attempt(4, {1, {"model.layers=4", "checkpoint.allow_changed_model=true"}}), 2,
               {"lacks blocks.3."});
  EXPECT_EQ(run.scratch().read("run/config.yaml"), config);
  run.train(3, {1, {"model.dropout=0", "train.global_batch=2"}});
  run.train(4, {1, {"model.activation=relu", "checkpoint.allow_changed_model=true"}});
  EXPECT_EQ(Checkpoint(run.checkpoint(4)).info().samples, 6 + 6 + 2 + 6);
}

TEST(Resume, ChangedDataIsNamedAndRefusedUnlessAllowed) {
  const TinyRun run;
  run.train(2);
  expect_error(run.attempt(4, {1, {"train.seed=1"}}), 2, {"train.seed 0", "train.seed 1"});
  expect_error(run.attempt(4, {1, {"data.seq_len=4"}}), 2, {"data.seq_len 8", "data.seq_len 4"});
  run.scratch().write("corpus.txt", run.scratch().read("corpus.txt").replace(100, 1, "?"));
  expect_error(run.attempt(4), 2, {"allow_changed_data", "data.train"});
  EXPECT_THAT(run.train(3, {1, {"checkpoint.allow_changed_data=true"}}).out,
              HasSubstr("its start"));
  EXPECT_EQ(Checkpoint(run.checkpoint(3)).info().samples, 6);
  // The run's own config does not allow the next change too.
  run.scratch().write("corpus.txt", run.scratch().read("corpus.txt").replace(101, 1, "?"));
  expect_error(run_plait({"train", run.folder() / "config.yaml", "train.steps=4"}), 2,
               {"allow_changed_data"});
}

TEST(PlugIn, TrainsResumesGeneratesAndExportsAsTheCpuDoes) {
  setenv("PLAIT_PLUGIN_PATH", PLUGINS, /*overwrite=*/1);
  const std::string device = "train.device=deferred";
  const TinyRun cpu;
  cpu.train(6);
  const TinyRun run;
  EXPECT_THAT(run.train(3, layout(1, 2, 2, {device})).out, HasSubstr("deferred, fp32"));
  run.train(6, layout(2, 1, 1, {device, "parallel.data.zero=3"}));
  expect_curve(run.metrics(), cpu.metrics(), 6, 2e-5);
  expect_error(run.attempt(7, {1, {device, "train.precision=bf16"}}), 2, {"bf16", "deferred"});

  const fs::path exported = run.scratch() / "exported";
  EXPECT_EQ(run_plait({"export", run.folder(), exported}).status, 0);
  const auto generate = [](const fs::path& model, const std::string& where, int ranks) {
    const Outcome outcome = run_plait(
        {"generate", "data.tokenizer=bytes", "model.pretrained=" + model.string(), where,
         fmt::format("parallel.tensor.size={}", ranks), "--prompt", "2 s", "--max-new-tokens", "5",
         "--temperature", "0.05", "--seed", "1", "--ignore-eos", "--json"},
        ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out.substr(0, outcome.out.find("]]"));
  };
  const std::string expected = generate(cpu.folder(), "train.device=cpu", 1);
  EXPECT_THAT(expected, HasSubstr("\"ids\""));
  EXPECT_EQ(generate(exported, device, 1), expected);
  EXPECT_EQ(generate(run.folder(), device, 2), expected);
}

TEST(Retention, KeepsTheNewestAndWhateverPlaitDidNotWrite) {
  const TinyRun run;
  run.train(4, {1, {"checkpoint.every=2"}});
  fs::copy(run.checkpoint(2), run.folder() / "step-000002.backup");
  run.scratch().write("run/step-000001/mine.txt", "not a checkpoint");
  run.scratch().write("run/step-000004/notes.txt", "the good one");
  fs::copy(run.checkpoint(2), run.scratch() / "elsewhere");
  fs::create_directory_symlink(run.scratch() / "elsewhere", run.checkpoint(3));

  run.train(11, {1, {"checkpoint.every=2", "checkpoint.keep=3"}});
  EXPECT_THAT(run.checkpoints(),
              ElementsAre("step-000001", "step-000002.backup", "step-000003", "step-000004",
                          "step-000008", "step-000010", "step-000011"));
}

}  // namespace
}  // namespace plait::testing
