// `train` and `parity` as users run them.

#include <cmath>
#include <set>

#include <gmock/gmock.h>

#include "core/error.h"
#include "data/json.h"
#include "data/words.h"
#include "kernels/registry.h"
#include "launcher/run/metrics.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Train : public ::testing::Test {
 protected:
  Outcome run(const std::string& command, Command arguments, int ranks = 1) const {
    arguments.insert(arguments.begin(), {command, config_, "output=" + run_folder().string()});
    return run_plait(arguments, ranks);
  }
  std::filesystem::path run_folder() const { return folder_ / "run"; }

  const ScratchFolder& folder() const { return folder_; }

 private:
  ScratchFolder folder_;
  std::string config_ = folder_.write("small.yaml", R"(
model: {layers: 2, hidden: 32, dropout: 0.1}
data: {seq_len: 16}
train: {steps: 6, global_batch: 4, device: cpu}
)");
};

TEST_F(Train, LogsTheTflopsOfTheFormulaAndValidatesWhenAsked) {
  const Outcome outcome =
      run("train", {"parallel.tensor.size=2", "data.validation=0.002", "train.eval_every=4"}, 2);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("1 data x 1 pipeline x 2 tensor"), HasSubstr("TFLOPS")));
  std::vector<Index> validated;
  for (const StepMetrics& step : read_metrics(run_folder())) {
    const double per_token = 72.0 * 2 * 32 * 32 * (1 + 16.0 / (6 * 32) + 256.0 / (12 * 2 * 32));
    EXPECT_NEAR(step.tflops / (step.tokens_per_s * per_token / 2 / 1e12), 1, 1e-9);
    if (step.val_loss) validated.push_back(step.step);
  }
  EXPECT_THAT(validated, ElementsAre(4, 6));
}

// As docs/exact.md tells a user to.
TEST_F(Train, OneRankRedoesAnExactJobsStepsFromItsCheckpoint) {
  const Command exact = {"train.exact=true", "checkpoint={every: 2, keep: 3}",
                         "data.validation=0.002"};
  Command job = exact;
  job.push_back("parallel={data: {zero: 3}, tensor: {size: 2, grain: 5}}");
  const Outcome outcome = run("train", job, 4);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("grain of 5"));
  const auto results = [&] {
    std::vector<Json> lines;
    const std::string metrics = folder().read("run/metrics.jsonl");
    for (std::string_view rest = metrics; !rest.empty();) {
      Json& line = lines.emplace_back(parse_json(take_line(rest), "metrics.jsonl"));
      for (const char* of_machine : {"tokens_per_s", "tflops", "peak_memory_bytes"})
        line.erase(of_machine);
    }
    return lines;
  };
  const std::vector<Json> logged = results();
  ASSERT_EQ(logged.size(), 6);
  for (const Json& line : logged)
    EXPECT_EQ(line.contains("state_hash"), line["step"].get<int>() % 2 == 0);
  EXPECT_NE(logged[3]["state_hash"], logged[5]["state_hash"]);

  const std::filesystem::path original = folder() / "job";
  std::filesystem::rename(run_folder(), original);
  std::filesystem::create_directory(run_folder());
  std::filesystem::copy(original / "step-000002", run_folder() / "step-000002");
  const Outcome again = run("train", exact);
  ASSERT_EQ(again.status, 0) << again.err;
  EXPECT_EQ(results(), std::vector(logged.begin() + 2, logged.end()));

  Command check = exact;
  check.push_back("--against=" + original.string());
  EXPECT_THAT(run("parity", check).out, HasSubstr("differ by exactly 0"));
  check.push_back("optimizer.eps=1.001e-8");
  EXPECT_EQ(run("parity", check).status, 1);
}

TEST_F(Train, SaysWhenAnExactStepIsBeyondItsRange) {
  const Outcome outcome =
      run("train", {"train.exact=true", "optimizer={lr: 1.0e+6, warmup_steps: 0}"});
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("step 2 is skipped"), HasSubstr("train.exact"),
                                 HasSubstr("diverged")));
  EXPECT_EQ(outcome.status, 1);
}

TEST_F(Train, FollowsEachCourseOfTheLearningRate) {
  // Steps 1 to 6, with 2 of warm-up, for a rate that falls from 4 to 1 thousandths by step 5.
  const std::map<std::string, std::vector<double>> courses = {{"constant", {2, 4, 4, 4, 4, 4}},
                                                              {"linear", {2, 4, 3, 2, 1, 1}},
                                                              {"cosine", {2, 4, 3.25, 1.75, 1, 1}}};
  for (const auto& [decay, rates] : courses) {
    std::filesystem::remove_all(run_folder());
    run("train", {"optimizer={lr: 4e-3, min_lr: 1e-3, warmup_steps: 2, decay_steps: 5}",
                  "optimizer.decay=" + decay});
    const std::vector<StepMetrics> steps = read_metrics(run_folder());
    for (int i = 0; i < 6; ++i) EXPECT_NEAR(1e3 * steps.at(i).lr, rates[i], 1e-9) << decay;
  }
}

TEST_F(Train, RefusesValidationDataInWhichNoTokenCounts) {
  // The only whole sample ends within the prompt.
  const std::string records =
      folder().write("a.jsonl", R"({"prompt": "abcdefghijklmnopqrst", "completion": "u"})");
  for (const char* command : {"train", "eval"}) {
    const Outcome outcome = run(command, {"data.validation=" + records, "data.packing=stream"});
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err, HasSubstr("data.validation"));
  }
}

TEST_F(Train, ReadsTheFieldThatTheConfigNamesFromATable) {
  const std::string table = folder().write("a.tsv", "text\tBody\nnot this\ta, b\n");
  const Outcome outcome =
      run("preview", {"data={field: Body, seq_len: 4}", "data.train=" + table, "--json"});
  EXPECT_EQ(parse_json(outcome.out, "preview")["samples"][0]["inputs"], Json({'a', ',', ' ', 'b'}));
}

TEST_F(Train, TakesNamesInAnyCaseAndWarnsOfValidationWithoutData) {
  const Outcome outcome =
      run("train", {"data.tokenizer=Bytes", "schedule=GPT2", "train.eval_every=2"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("Warning: train.eval_every"));
}

TEST_F(Train, ResumesAFolderThatHasLostItsConfig) {
  ASSERT_EQ(run("train", {}).status, 0);
  remove(run_folder() / "config.yaml");
  EXPECT_THAT(run("train", {"train.steps=7"}).out, HasSubstr("from step-000006"));
  EXPECT_EQ(read_metrics(run_folder()).size(), 7);
  EXPECT_TRUE(exists(run_folder() / "config.yaml"));
}

TEST_F(Train, AFolderInPlaceOfTheConfigIsShownItsKey) {
  const Outcome outcome = run_plait({"eval", folder().path()});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("model.pretrained=" + folder().path().string()));
}

TEST_F(Train, ParityPointsOutALogThatCountsFromZero) {
  const Outcome outcome = run("parity", {"--against", folder().write("a.csv", "0,9\n1,8\n")});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("Plait counts from 1"));
}

TEST_F(Train, RefusesAModelThatCannotFitOnce) {
  const Outcome outcome = run("train", {"model.hidden=262144", "model.layers=64"}, 2);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(count_occurrences(outcome.err, "not enough memory"), 1) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(ContainsRegex("needs [0-9.]+ TB"), HasSubstr("data.zero")));
}

TEST_F(Train, ProfilesEachOperationAndTracesEveryRank) {
  const Outcome outcome = run("train", {"parallel.tensor.size=2", "train.profile=true"}, 2);
  // Two blocks, in the one micro-batch.
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("flash_attention_backward +2 "),
                                 HasSubstr("wait: tensor all-reduce"), HasSubstr("GFLOP/s")));
  std::set<int> ranks;
  for (const Json& event : read_json(run_folder() / "trace.json")) {
    if (event["ph"] == "X") ranks.insert(event["pid"].get<int>());
  }
  EXPECT_THAT(ranks, ElementsAre(0, 1));
}

TEST_F(Train, ParityExitsWithItsVerdict) {
  const Outcome match = run("parity", {"parallel.tensor.size=2", "--json"}, 2);
  EXPECT_EQ(match.status, 0) << match.err;
  const Json same = parse_json(match.out, "standard output");
  EXPECT_TRUE(same["match"] && same["first_step"].is_null() && same["parameters"].empty());
  EXPECT_LT(same["max_loss_difference"], 2e-5);

  const Outcome mismatch =
      run("parity",
          {"parallel.tensor={size: 2, dropout_seeds: shared}", "--against", "single", "--json"}, 2);
  EXPECT_EQ(mismatch.status, 1);
  const Json other = parse_json(mismatch.out, "standard output");
  EXPECT_TRUE(!other["match"] && other["first_step"] == 1 && !other["parameters"].empty());
  EXPECT_EQ(count_occurrences(mismatch.err, "Warning: with dropout_seeds: shared"), 1);
  EXPECT_FALSE(exists(run_folder()));
}

TEST_F(Train, ParityReadsTheRunsOwnLog) {
  ASSERT_EQ(run("train", {}).status, 0);
  EXPECT_EQ(run("parity", {"--against", run_folder()}, 2).status, 0);
  EXPECT_EQ(run("parity", {"--against", run_folder(), "train.seed=1"}).status, 1);
  EXPECT_EQ(run("parity", {"--against", "zero4"}).status, 2);
}

TEST_F(Train, OnCudaWithoutAGpuExitsWithTwoWhileAutoSpeaksOnlyOfAGpuThatIsThere) {
  const auto without_gpus = [&](const std::string& device) {
    return run_command({"env", "CUDA_VISIBLE_DEVICES=", plait_command({}).front(), "train",
                        folder() / "small.yaml", "output=" + run_folder().string(),
                        "train.device=" + device});
  };
  EXPECT_EQ(without_gpus("cuda").status, 2);
  const Outcome automatic = without_gpus("auto");
  EXPECT_EQ(automatic.status, 0);
  EXPECT_EQ(count_occurrences(automatic.err, "cuda is not available"), has_nvidia_gpu() ? 1 : 0);
}

TEST(Devices, ListsTheCpuAndChecksItsKernels) {
  EXPECT_THAT(run_plait({"devices"}).out, HasSubstr("cpu: "));
  const Outcome check = run_plait({"devices", "--check", "--device", "cpu"});
  EXPECT_EQ(check.status, 0) << check.err;
  EXPECT_THAT(check.out, ContainsRegex("flash_attention_backward +[1-9][0-9]* of "));
  EXPECT_EQ(run_plait({"devices", "--device", "abacus"}).status, 2);
}

}  // namespace
}  // namespace plait::testing
