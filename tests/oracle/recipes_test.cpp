// Holds z-loss, the balance loss, the cooldown and Muon to the PyTorch versions in
// write_recipes.py, and sparse models to Transformers on expert ranks.

#include <filesystem>
#include <string>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/file.h"
#include "data/json.h"
#include "data/words.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;

fs::path model_named(const std::string& name) { return source_path("tests/oracle/models") / name; }

void plait(Command arguments, const Command& more, int ranks = 1) {
  arguments.insert(arguments.end(), more.begin(), more.end());
  const Outcome outcome = run_plait(arguments, ranks);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

class Recipe : public ::testing::TestWithParam<std::string> {
 protected:
  void train(const Command& more, int ranks) const {
    Command arguments = training_arguments(model_named(recipe["model"]), scratch / "run");
    for (const Json& argument : recipe["arguments"]) arguments.push_back(argument);
    plait(arguments, more, ranks);
  }

  void expect_pytorchs_curve() const {
    const std::string metrics = read_text(scratch / "run/metrics.jsonl", max_json_bytes);
    std::string_view rest = metrics;
    for (const Json& theirs : recipe["steps"]) {
      const Json ours = parse_json(take_line(rest), "metrics.jsonl");
      for (const auto& [key, value] : theirs.items()) {
        EXPECT_NEAR(ours.at(key), value, 2e-5) << key << " at step " << ours.at("step");
      }
    }
    EXPECT_EQ(rest, "");
  }

  const Json recipe = read_json(source_path("tests/oracle/recipes.json")).at(GetParam());
  ScratchFolder scratch;
};

TEST_P(Recipe, FollowsPyTorchOnOneRank) {
  train({}, 1);
  expect_pytorchs_curve();
}

TEST_P(Recipe, FollowsPyTorchOnEightRanksWithZero3) {
  train({"parallel={data: {zero: 3}, pipeline: {size: 2}, tensor: {size: 2, grain: 8}}"}, 8);
  expect_pytorchs_curve();
}

TEST_P(Recipe, FollowsPyTorchInTheExactModeAcrossAResumeOnAnotherLayout) {
  train({"train={exact: true, steps: 5}", "optimizer.decay_steps=12", "parallel.tensor.size=2"}, 2);
  const bool is_sparse = recipe["steps"][0].contains("expert_load");
  train({"train.exact=true", "parallel.data.zero=2",
         is_sparse ? "parallel.expert.size=2" : "parallel.expert.size=1"},
        4);
  expect_pytorchs_curve();
}

INSTANTIATE_TEST_SUITE_P(All, Recipe,
                         ::testing::Values("z_loss", "cooldown", "muon", "muon_on_fused_weights",
                                           "balance_loss", "everything"),
                         [](const auto& recipe) { return recipe.param; });

using SparseFamily = Recipe;

// Mixtral has 5 experts here, and the two others 7.
TEST_P(SparseFamily, FollowsTransformersOnTwoAndThreeExpertRanks) {
  for (const int ranks : {2, 3}) {
    fs::remove_all(scratch / "run");
    train({fmt::format("parallel.expert.size={}", ranks)}, ranks);
    expect_pytorchs_curve();
  }
}

INSTANTIATE_TEST_SUITE_P(All, SparseFamily, ::testing::Values("mixtral", "qwen2_moe", "qwen3_moe"),
                         [](const auto& recipe) { return recipe.param; });

TEST(Sparse, StackedExpertsAreReadAsThoseStoredOneByOne) {
  for (const char* name : {"mixtral", "qwen3_moe"}) {
    ScratchFolder scratch;
    plait({"export", source_path("tests/oracle/stacked") / name, scratch / "export"}, {});
    expect_same_model(scratch / "export", model_named(name));
  }
}

}  // namespace
}  // namespace plait::testing
