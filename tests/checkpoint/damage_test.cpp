#include <fstream>

#include <gmock/gmock.h>

#include "data/weights/checkpoint.h"
#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Command every_step = {"checkpoint.every=1"};

void flip_a_bit(const fs::path& path) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(-5, std::ios::end).get();
  file.seekp(-5, std::ios::end).put(static_cast<char>(byte ^ 1));
}

TEST(Damage, IsReportedAndKeptAndTheCheckpointBeforeIsUsed) {
  const TinyRun run;
  run.train(5, layout(1, 2, 1, {"checkpoint.every=1", "checkpoint.keep=4"}));
  const std::vector<StepMetrics> original = run.metrics();
  fs::remove(run.checkpoint(5) / checkpoint_index_name);
  flip_a_bit(run.checkpoint(4) / "rank-00001.safetensors");
  fs::resize_file(run.checkpoint(3) / "rank-00000.safetensors", 1000);

  const Outcome outcome = run.train(5, layout(1, 2, 1, every_step));
  EXPECT_EQ(count_occurrences(outcome.err, "is damaged, so step-000002 is used"), 3) << outcome.err;
  expect_curve(run.metrics(), original, 5, 0);
  EXPECT_THAT(run.checkpoints(),
              ElementsAre("step-000003.damaged", "step-000004", "step-000004.damaged",
                          "step-000005", "step-000005.damaged"));
}

TEST(Damage, ToEveryCheckpointOrANewerFormatIsRefusedAndNothingChanges) {
  const TinyRun run;
  run.train(2, {1, every_step});
  edit_index(run.checkpoint(2), "\"version\":3", "\"version\":4");
  expect_error(run.attempt(3), 2, {"newer Plait"});

  run.scratch().write("run/step-000002/checkpoint.json", "");
  flip_a_bit(run.checkpoint(1) / "rank-00000.safetensors");
  expect_error(run.attempt(3), 2, {"Every checkpoint", "damaged"});
  EXPECT_THAT(run.checkpoints(), ElementsAre("step-000001", "step-000002"));
  EXPECT_EQ(run.metrics().size(), 2);
}

TEST(Damage, ToTheVersionIsNotTakenForANewerFormat) {
  const TinyRun run;
  run.train(2, {1, every_step});
  std::string index = run.scratch().read("run/step-000002/checkpoint.json");
  index[index.rfind("\"version\":3") + 10] ^= 1;
  run.scratch().write("run/step-000002/checkpoint.json", index);
  EXPECT_THAT(run.train(3).err, AllOf(HasSubstr("damaged"), HasSubstr("step-000001")));
}

TEST(Damage, ACheckpointThatHasLostAFileIsNotUsedAsAnotherModel) {
  const TinyRun run;
  const std::string tokenizer = run.with_tokenizer();
  run.train(2, {1, joined(every_step, {tokenizer})});
  const auto expect_refusal = [&](const std::string& file) {
    const Outcome outcome = run_plait({"export", run.folder(), run.scratch() / "exported"});
    expect_error(outcome, 2, {"step-000002:", file, "such as", "step-000001"});
  };
  fs::remove(run.checkpoint(2) / "vocab.json");
  expect_refusal("vocab.json");
  // The run itself has the tokenizer, and so loses no step.
  const TinyRun copy;
  fs::copy(run.folder(), copy.folder(), fs::copy_options::recursive);
  EXPECT_THAT(copy.train(3, {1, {tokenizer}}).out, HasSubstr("Resuming from step-000002"));

  fs::remove(run.checkpoint(2) / checkpoint_index_name);
  expect_refusal("checkpoint.json");
}

TEST(Damage, WhatFormatOneHasLostOfItsTokenizerIsInferred) {
  const TinyRun run;
  fs::copy(source_path("tests/checkpoint/format-1"), run.folder(), fs::copy_options::recursive);
  const auto export_to = [&](const char* name) {
    return run_plait({"export", run.folder(), run.scratch() / name});
  };
  EXPECT_EQ(export_to("whole").err, "");
  edit_index(run.checkpoint(3), "\"eos_token_id\":0", "\"eos_token_id\":200");
  EXPECT_THAT(export_to("warned").err, HasSubstr("tokenizer"));
  run.scratch().write("run/step-000003/vocab.json", "{}");
  expect_error(export_to("refused"), 2, {"merges.txt"});
}

}  // namespace
}  // namespace plait::testing
