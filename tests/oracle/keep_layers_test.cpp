// model.keep_layers, held to the logits of write_kept_layers.py.

#include <cmath>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "data/weights/safetensors.h"
#include "tests/oracle/trained_objective.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

fs::path model_named(const std::string& name) {
  return source_path(name == "gemma3_multimodal" ? "tests/oracle" : "tests/oracle/models") / name;
}

std::string from(const fs::path& folder) { return "model.pretrained=" + folder.string(); }
std::string keeping(const std::string& list) { return "model.keep_layers=" + list; }

class KeepLayers : public TrainedObjective {
 protected:
  std::vector<float> logits_of(const Command& model) {
    const fs::path file = scratch / "logits.safetensors";
    warnings = run(joined({"generate", "train={device: cpu, threads: 1}", "--max-new-tokens=0",
                           "--prompt-ids=5,42,0,24,23,17,33,34,7,9,31,16,40,8,8,27,12,38,21",
                           "--logits=" + file.string()},
                          model))
                   .err;
    return logits_in(file);
  }

  // The answers are of the prompt's last tokens.
  void expect_answer(const std::string& name, const Command& model) {
    const std::vector<float> theirs = values_of(answers.at(name));
    const std::vector<float> ours = logits_of(model);
    ASSERT_GE(ours.size(), theirs.size());
    EXPECT_LT(largest_difference(std::span(ours).last(theirs.size()), theirs), logit_tolerance)
        << name << " from " << model[0];
  }

  fs::path exported(const fs::path& source, const Command& more = {}) {
    fs::path out = scratch / fmt::format("export-{}", ++exports);
    run(joined({"export", source, out}, more));
    return out;
  }

  fs::path copy_of(const std::string& name, const Json& keys = Json::object()) const {
    fs::copy(model_named(name), scratch / "base");
    Json config = read_json(scratch / "base/config.json");
    config.update(keys);
    write_file(scratch / "base/config.json", config.dump());
    return scratch / "base";
  }

  const StoredTensors answers =
      open_safetensors(source_path("tests/oracle/kept_layers.safetensors"));
  const fs::path output = scratch / "run";
  std::string warnings;
  int exports = 0;
};

class KeptBlocks : public KeepLayers, public ::testing::WithParamInterface<std::string> {};

TEST_P(KeptBlocks, GiveTransformersLogitsAsLoadedAndAsExported) {
  const fs::path model = model_named(GetParam());
  for (const std::string list : {"[0]", "[1]", "[1,1,0]"}) {
    expect_answer(GetParam() + list, {from(model), keeping(list)});
    EXPECT_THAT(warnings, Not(HasSubstr(".weight")));
    expect_answer(GetParam() + list, {from(exported(model, {keeping(list)}))});
  }
}

INSTANTIATE_TEST_SUITE_P(Families, KeptBlocks,
                         ::testing::Values("codegen", "gemma3", "gemma3_multimodal", "gpt2",
                                           "gpt_bigcode_multi_query", "gpt_neo", "gpt_neox", "gptj",
                                           "llama", "mistral_yarn", "mixtral", "opt_350m", "phi3",
                                           "qwen2_moe", "qwen2_yarn", "qwen3", "qwen3_moe",
                                           "smollm3", "starcoder2", "qwen3_5", "qwen3_5_moe",
                                           "gpt_oss", "gemma2", "olmo3", "granite", "ministral3"),
                         [](const auto& test) { return test.param; });

TEST_F(KeepLayers, AListThatTransformersCouldNotDescribeIsRefused) {
  for (const auto& [name, list] : {std::pair<std::string, std::string>{"deepseek_v3", "[0,0,1]"},
                                   {"deepseek_v3", "[1]"},
                                   {"gemma4_moe", "[1,0,1]"}}) {
    expect_answer(name + list, {from(exported(model_named(name), {keeping(list)}))});
  }
  for (const auto& [name, list, cause] : {std::tuple{"deepseek_v3", "[1,0]", "dense blocks"},
                                          {"gemma4_moe", "[0]", "last block"},
                                          {"gemma4", "[0,1]", "reuse"}}) {
    EXPECT_THAT(refusal({"plan", from(model_named(name)), keeping(list)}),
                AllOf(HasSubstr("model.keep_layers"), HasSubstr(cause)));
  }
}

TEST_F(KeepLayers, ABlockThatIsScaledByItsPlaceCannotMove) {
  const std::string model = from(model_named("gpt2_untied"));
  expect_answer("gpt2_untied[0]", {model, keeping("[0]")});
  EXPECT_THAT(refusal({"plan", model, keeping("[1]")}),
              AllOf(HasSubstr("model.keep_layers"), HasSubstr("scale_attn_by_inverse_layer_idx")));
}

TEST_F(KeepLayers, AnExportRewritesListsThatTheFamilyDoesNotNeed) {
  const fs::path base =
      copy_of("mistral_yarn", {{"layer_types", {"full_attention", "sliding_attention"}}});
  EXPECT_EQ(read_json(exported(base, {keeping("[1]")}) / "config.json")["layer_types"],
            Json::array({"sliding_attention"}));
  const fs::path neo = exported(model_named("gpt_neo"), {keeping("[1,1,0]")});
  EXPECT_EQ(read_json(neo / "config.json")["attention_layers"], Json({"local", "local", "global"}));
}

TEST_F(KeepLayers, ACheckpointIsCutAsAFolderIs) {
  run(training(model_named("smollm3"), {"train.steps=1", "optimizer.lr=0"}));
  for (const std::string list : {"[1]", "[1,1,0]"}) {
    expect_answer("smollm3" + list, {from(output), keeping(list)});
    expect_answer("smollm3" + list, {from(exported(output, {keeping(list)}))});
  }
}

TEST_F(KeepLayers, AdaptersFollowTheirBlocks) {
  const fs::path base = copy_of("qwen3");
  const fs::path peft = source_path("tests/oracle/adapters/qwen3");
  const std::string adapter = "model.adapter=" + peft.string();
  run(training(base, {adapter, "train.steps=1", "optimizer.lr=0"}));
  for (const std::string list : {"[1]", "[1,1,0]"}) {
    const std::string answer = "adapted_qwen3" + list;
    expect_answer(answer, {from(base), adapter, keeping(list)});
    expect_answer(answer, {from(exported(peft, {from(base), keeping(list)}))});
    expect_answer(answer, {from(output), keeping(list)});
    expect_answer(answer, {from(exported(output, {keeping(list)}))});
  }

  const fs::path other = scratch / "other";
  run(joined(training_arguments(base, other), {"train.steps=1"}));
  EXPECT_THAT(refusal({"generate", "--prompt-ids=1", from(other),
                       "model.adapter=" + output.string(), keeping("[1]")}),
              HasSubstr("other weights"));
  EXPECT_THAT(refusal({"export", output, scratch / "merged", from(other), keeping("[1]")}),
              HasSubstr("other weights"));
}

// The list is valid for its own result too, so a second cut would go unnoticed but for the curve.
TEST_F(KeepLayers, ARunResumesWithoutItsSourceAndIsNotCutAgain) {
  const fs::path base = copy_of("qwen3_moe");
  run(training(exported(base, {keeping("[1,1,0]")})));
  const std::vector<Json> expected = figures();
  fs::remove_all(output);

  const Command train = training(base, {keeping("[1,1,0]")});
  run(joined(train, {"train.steps=2"}));
  run(joined(train, {"train.steps=3"}));
  for (const char* list : {"[1,0,0]", "~"}) {
    EXPECT_THAT(refusal(joined(train, {keeping(list)})),
                AllOf(HasSubstr("model.keep_layers"), HasSubstr("[1, 1, 0]")));
  }
  fs::remove_all(base);
  run(joined(train, {"train.steps=4"}));
  run({"train", output / "config.yaml", "train.steps=6"});
  const std::vector<Json> resumed = figures();
  ASSERT_EQ(resumed.size(), expected.size());
  for (std::size_t step = 0; step < expected.size(); ++step)
    EXPECT_NEAR(resumed[step]["loss"], expected[step]["loss"], 1e-6);
  EXPECT_EQ(logits_of({output / "config.yaml", from(output)}), logits_of({from(exported(output))}));
}

TEST_F(KeepLayers, ALoraRunCutsItsBaseAgain) {
  const fs::path base = copy_of("gemma3");
  const Command lora = {"lora.rank=2", "train.steps=3"};
  run(training(exported(base, {keeping("[1,1,0]")}), lora));
  const std::vector<float> expected = logits_of({from(output)});
  fs::remove_all(output);

  const Command train = training(base, joined(lora, {keeping("[1,1,0]")}));
  run(joined(train, {"train.steps=1"}));
  run(joined(train, {"train.steps=2"}));
  const fs::path moved = scratch / "moved";
  fs::rename(base, moved);
  run(joined(train, {from(moved)}));
  run({"export", output, scratch / "peft", "--adapter"});
  EXPECT_LT(largest_difference(logits_of({from(scratch / "peft")}), expected), logit_tolerance);
  EXPECT_LT(largest_difference(logits_of({from(output)}), expected), logit_tolerance);
  EXPECT_LT(largest_difference(logits_of({from(exported(output))}), expected), logit_tolerance);
  EXPECT_LT(largest_difference(logits_of({from(output), keeping("[2,0]")}),
                               logits_of({from(exported(output)), keeping("[2,0]")})),
            logit_tolerance);
}

TEST_F(KeepLayers, TheReferenceOfDpoIsTheCutModel) {
  const std::string pairs = source_path("tests/oracle/reward_model/pairs.jsonl");
  const Command reading = {"data.tokenizer=bytes", "data.end_of_text=0", "data.seq_len=39"};
  run(training(llama, joined(reading, {keeping("[1]"), "data.train=" + pairs, "train.steps=3"})));
  EXPECT_NEAR(figures()[0]["loss"], std::log(2), 1e-6);

  const auto margin = [&](const Command& more) -> double {
    const Command eval = {"eval", "--json", from(output), "data.validation=" + pairs};
    return Json::parse(run(joined(joined(eval, reading), more)).out)["reward_margin"];
  };
  const double by_default = margin({});
  EXPECT_NEAR(by_default, margin({"dpo.reference=" + exported(llama, {keeping("[1]")}).string()}),
              1e-6);
  EXPECT_GT(std::abs(by_default - margin({"dpo.reference=" + llama.string()})), 1e-3);
}

TEST_F(KeepLayers, AStudentLearnsFromItsWholeSourceOnAnyLayout) {
  const std::string teacher = "distill.teacher=" + llama.string();
  run(training(exported(llama, {keeping("[1,0]")}), {teacher, "train.steps=2"}));
  const double expected = figures().back()["loss"];
  fs::remove_all(output);
  Command train = training(llama, {keeping("[1,0]"), teacher, "train.steps=2"});
  run(train);
  EXPECT_NEAR(figures().back()["loss"], expected, 1e-6);
  expect_parity(train);
  for (const char* command : {"plan", "preview"}) {
    train[0] = command;
    run(train);
  }
}

TEST_F(KeepLayers, BadListsAreRefused) {
  for (const auto& [list, cause] : {std::pair{"[]", "[]"},
                                    {"''", "list"},
                                    {"7", "is 7"},
                                    {"[0,2]", "has 2"},
                                    {"[-1]", "-1"},
                                    {"[0,first]", "first"},
                                    {"[0.5]", "0.5"}}) {
    EXPECT_THAT(refusal({"plan", from(llama), keeping(list)}),
                AllOf(HasSubstr("model.keep_layers"), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal({"plan", from(llama), keeping("[1]"), "model.layers=2"}),
              AllOf(HasSubstr("model.keep_layers"), HasSubstr("model.layers is 2")));
  run({"plan", from(llama), keeping("[1]"), "model.layers=1"});
  for (const std::string& model :
       {std::string("model.type=gpt2"), "model.architecture=" + llama.string()}) {
    EXPECT_THAT(refusal({"plan", model, keeping("[0]")}),
                AllOf(HasSubstr("model.keep_layers"), HasSubstr("model.pretrained")));
  }
}

}  // namespace
}  // namespace plait::testing
