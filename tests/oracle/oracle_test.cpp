// Holds the whole program to what Transformers computed for the tiny models of models/, which
// write_models.py wrote. Loading and export share their tables of names, so only an outside
// answer can show a mistake in one.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(source_path("tests/oracle/models"))) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

class Oracle : public ::testing::TestWithParam<std::string> {
 protected:
  static std::string plait(const Command& arguments, int ranks = 1) {
    const Outcome outcome = run_plait(arguments, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  // `state` is "loaded" or "trained".
  void expect_logits(const fs::path& source, const std::string& state) const {
    const Json& ids = expected["ids"][state];
    const fs::path file = scratch / (state + ".safetensors");
    Command command = {"generate",
                       "model.pretrained=" + source.string(),
                       "train={device: cpu, threads: 1}",
                       "--temperature=0",
                       "--ignore-eos",
                       "--json",
                       "--logits=" + file.string(),
                       fmt::format("--max-new-tokens={}", ids[0].size())};
    for (const Json& prompt : expected["prompts"]) {
      command.push_back(
          fmt::format("--prompt-ids={}", fmt::join(prompt.get<std::vector<int>>(), ",")));
    }
    EXPECT_EQ(parse_json(plait(command), "the output")["ids"], ids);

    EXPECT_LT(largest_difference(logits_in(file), expected_logits(model, state)), logit_tolerance);
  }

  fs::path exported(const fs::path& source) const {
    plait({"export", source, scratch / "export"});
    return scratch / "export";
  }

  const fs::path model = source_path("tests/oracle/models") / GetParam();
  const Json expected = read_json(model / "expected.json");
  ScratchFolder scratch;
};

TEST_P(Oracle, LoadedWeightsGiveTransformersLogits) { expect_logits(model, "loaded"); }

TEST_P(Oracle, ExportWritesWhatTransformersWrote) { expect_same_model(exported(model), model); }

TEST_P(Oracle, TrainingFollowsTransformersAndExportsItsResult) {
  plait(training_arguments(model, scratch / "run"));
  expect_curve(scratch / "run", model);
  expect_logits(exported(scratch / "run"), "trained");
}

TEST_P(Oracle, TrainingOnPipelineAndTensorRanksFollowsTransformers) {
  Command arguments = training_arguments(model, scratch / "run");
  arguments.push_back("parallel={pipeline: {size: 2}, tensor: {size: 2, grain: 8}}");
  plait(arguments, 4);
  expect_curve(scratch / "run", model);
  expect_logits(scratch / "run", "trained");
}

TEST_P(Oracle, TrainingOnContextRanksFollowsTransformers) {
  Command arguments = training_arguments(model, scratch / "run");
  arguments.push_back("parallel={context: {size: 2}, data: {zero: 3}}");
  plait(arguments, 2);
  expect_curve(scratch / "run", model);
}

TEST_P(Oracle, TheExactModeFollowsTransformersWithTheSameBitsOnTwoTensorRanks) {
  std::vector<std::string> hashes;
  for (const int ranks : {1, 2}) {
    const fs::path run = scratch / fmt::format("on-{}", ranks);
    Command arguments = training_arguments(model, run);
    arguments.insert(arguments.end(),
                     {"train.exact=true", fmt::format("parallel.tensor.size={}", ranks)});
    plait(arguments, ranks);
    expect_curve(run, model);
    const std::string metrics = read_text(run / "metrics.jsonl", max_json_bytes);
    hashes.push_back(metrics.substr(metrics.rfind("state_hash")));
  }
  EXPECT_EQ(hashes[0], hashes[1]);
}

INSTANTIATE_TEST_SUITE_P(Models, Oracle, ::testing::ValuesIn(model_names()),
                         [](const auto& model) { return model.param; });

}  // namespace
}  // namespace plait::testing
