// Programs that add models and schedules through the public headers, held to PyTorch.

#include <filesystem>
#include <string>
#include <vector>

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "tests/oracle/own_program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Roberta : public OwnProgram {
 protected:
  Roberta() : OwnProgram("roberta") {}

  const fs::path model = source_path("tests/oracle/roberta");
};

TEST_F(Roberta, GivesTransformersLogitsOnOneRankAndOnThree) {
  for (const int ranks : {1, 3})
    expect_logits(model, {"model.pretrained=" + model.string()}, ranks);
}

TEST_F(Roberta, ExportsWhatTransformersWrote) {
  run({"export", model, scratch / "export"});
  expect_same_model(scratch / "export", model);
}

TEST_F(Roberta, PassesParityOnEightRanks) {
  expect_parity(training(model, {"model.dropout=0.1", "parallel.tensor.sequence_parallel=true"}));
}

TEST_F(Roberta, RefusesToPredictWhatItCanSee) {
  EXPECT_THAT(refusal(training(model, {"train.objective=causal"})), HasSubstr("Use masked"));
  EXPECT_THAT(refusal({"generate", "model.pretrained=" + model.string(), "--prompt-ids=3"}),
              HasSubstr("cannot generate"));
}

class LlamaVariation : public OwnProgram {
 protected:
  LlamaVariation() : OwnProgram("my_llama") {}
};

TEST_F(LlamaVariation, StartsFromALlamaAndFollowsPyTorch) {
  const fs::path answers = source_path("tests/oracle/my_llama");
  expect_logits(answers, {"model.type=my_llama", "model.pretrained=" + llama.string()}, 3);
  EXPECT_THAT(run(training(llama, {"model.type=my_llama"})).err,
              HasSubstr("qk_norm.queries.weight and 3 more (24 values)"));
  expect_curve(scratch / "run", answers);
}

TEST_F(LlamaVariation, TrainsItsNewParametersUnderLora) {
  run(training(llama, {"model.type=my_llama", "lora.rank=2"}));
  const Json tensors = read_json(scratch / "run/step-000006/checkpoint.json")["tensors"];
  EXPECT_TRUE(tensors.contains("blocks.1.attention.qk_norm.keys.weight:first_moment"));
  EXPECT_FALSE(tensors.contains("blocks.1.attention_norm.weight"));
}

TEST_F(LlamaVariation, PassesParityOnEightRanks) {
  expect_parity(training(llama, {"model.type=my_llama", "model.dropout=0.1"}));
}

class Replacing : public OwnProgram {
 protected:
  Replacing() : OwnProgram("replacing") {}

  Json last_step() const {
    const std::string lines = scratch.read("run/metrics.jsonl");
    return Json::parse(lines.substr(lines.rfind('{')));
  }

  const Command exporting = {"export", scratch / "run", scratch / "export"};
};

TEST_F(Replacing, AddedParametersStartFreshAreSavedAndStopAnExport) {
  // A gain of 1 changes nothing yet.
  EXPECT_THAT(run(training(llama, {"schedule=gain", "train.steps=1"})).err,
              HasSubstr("blocks.0.mlp.gain.weight and 1 more (40 values)"));
  EXPECT_NEAR(last_step()["loss"], read_json(llama / "expected.json")["steps"][0]["loss"], 1e-5);
  EXPECT_THAT(refusal(training(llama)), HasSubstr("gain.weight"));
  run(training(llama, joined({"schedule=gain"}, two_by_two_by_two)), 4);
  EXPECT_THAT(refusal(exporting), HasSubstr("replaces blocks.0.mlp"));
  expect_parity(training(llama, {"schedule=gain"}));
}

TEST_F(Replacing, AnotherFunctionOfTheSameWeightsIsNotLostEither) {
  run(training(llama, {"schedule=halved", "train.steps=2"}));
  EXPECT_THAT(refusal(exporting), HasSubstr("replaces blocks.0.mlp"));
  EXPECT_THAT(refusal(training(llama)), HasSubstr("allow_changed_model"));
  const Command generating = {"generate", "model.pretrained=" + (scratch / "run").string(),
                              "--prompt-ids=3", "--max-new-tokens=1"};
  EXPECT_THAT(refusal(generating), HasSubstr("checkpoint.allow_changed_model"));
  EXPECT_THAT(run(joined(generating, {"schedule=halved"})).err, Not(HasSubstr("replaces")));
}

TEST_F(Replacing, ATermOfTheLossIsLoggedApartAndLeavesTheModelExportable) {
  run(training(llama, {"schedule=penalty", "train.steps=1"}));
  const Json theirs = read_json(source_path("tests/oracle/penalty/expected.json"))["steps"][0];
  for (const char* key : {"loss", "size_loss", "grad_norm"}) {
    EXPECT_NEAR(last_step().at(key), theirs.at(key), 1e-5 * theirs.at(key).get<double>()) << key;
  }
  run(exporting);
}

TEST_F(Replacing, FrozenModulesFollowPyTorchOnAnyLayout) {
  const Command frozen = {"model.freeze=[tokens, blocks.0]",
                          "schedule=[own, {freeze: blocks.1.mlp.up}, {zero_unit: blocks.*.*}]",
                          "parallel.data.zero=3"};
  EXPECT_THAT(run(training(llama, joined(frozen, two_by_two_by_two)), 8).out,
              HasSubstr(" trained\n"));
  expect_curve(scratch / "run", source_path("tests/oracle/frozen"));
}

TEST_F(Replacing, AResumeMayFreezeOtherModules) {
  run(training(llama, {"model.freeze=tokens", "train.steps=2"}));
  EXPECT_THAT(run(training(llama, {"model.freeze=norm"})).out,
              AllOf(HasSubstr("860 parameters that were frozen are now trained"),
                    HasSubstr("20 parameters are now frozen")));
  run(exporting);
  const auto embedding = [](const fs::path& folder) {
    return values_of(
        open_safetensors(folder / "model.safetensors").at("model.embed_tokens.weight"));
  };
  EXPECT_NE(embedding(scratch / "export"), embedding(llama));
}

TEST_F(Replacing, SilentMistakesAreNamed) {
  EXPECT_THAT(refusal(training(llama, {"model.freeze='**'"})), HasSubstr("nothing to train"));
  EXPECT_THAT(refusal(training(llama, {"model.freeze=blocks.*.mpl"})),
              AllOf(HasSubstr("model.freeze"), HasSubstr("'blocks.0.mlp'")));
  const Command unheeded = {"schedule=[]", "parallel.recompute=1",
                            "parallel.tensor={size: 2, sequence_parallel: true}"};
  EXPECT_THAT(
      run(training(llama, unheeded), 2).err,
      AllOf(HasSubstr("attention.flash is true"), HasSubstr("parallel.recompute is 1"),
            HasSubstr("parallel.tensor.size is 2"), HasSubstr("sequence_parallel is true")));
}

}  // namespace
}  // namespace plait::testing
