// The whole program on tokens: what ends a text, and runs that began with version 0.1.

#include "tests/tokens/folder.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Its folder starts as a copy of what version 0.1 wrote.
class Tokens : public InFolder {
 protected:
  Tokens() { copy_in("tests/tokens/version-0.1"); }

  Json generate(const std::string& model) const {
    return parse_json(plait({"generate", "model.pretrained=" + model, "--prompt", "a:", "--prompt",
                             "b:", "--temperature", "0", "--max-new-tokens", "4", "--json"})
                          .out,
                      "the output")["text"];
  }

  Json ends_in(const std::string& file) const { return read_json(folder / file)["eos_token_id"]; }
};

TEST_F(Tokens, ARunWhoseTokensWereWrongIsToldSoAndMayGoOnWithTheRightOnes) {
  const Outcome refused = attempt({"train", "config.yaml"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("data.train"), HasSubstr("allow_changed_data")));
  EXPECT_THAT(
      plait({"train", "config.yaml", "train.steps=4", "checkpoint.allow_changed_data=true"}).out,
      HasSubstr("step-000003"));
  EXPECT_THAT(plait({"train", "config.yaml"}).out, HasSubstr("step-000004"));
}

TEST_F(Tokens, WhatEndedTheTextsInTrainingStopsGenerationAndIsNamedInTheExport) {
  // The model's own files name <unk> as its end, and the tokenizer's </s>.
  plait({"export", "run", "base"});
  Json config = read_json(folder / "base/config.json");
  config["eos_token_id"] = 0;
  folder.write("base/config.json", config.dump());
  folder.write("base/generation_config.json", R"({"eos_token_id": 0, "top_k": 7})");
  std::string pairs;
  for (int i = 0; i < 20; ++i) pairs += "a:,b\nb:, a\n";
  folder.write("pairs.csv", "prompt,completion\n" + pairs);
  const auto tune = [&](const std::string& output, const std::string& end) {
    plait({"train", "config.yaml", "model.pretrained=base", "data.train=pairs.csv",
           "train.steps=100", "optimizer.lr=0.02", "output=" + output, "data.end_of_text=" + end});
  };

  tune("tuned", "~");
  EXPECT_THAT(generate("tuned"), ElementsAre("b</s>", " a</s>"));
  plait({"export", "tuned", "out"});
  EXPECT_THAT(generate("out"), ElementsAre("b</s>", " a</s>"));
  EXPECT_THAT(ends_in("out/config.json"), ElementsAre(0, 2));
  EXPECT_THAT(ends_in("out/generation_config.json"), ElementsAre(0, 2));
  EXPECT_EQ(read_json(folder / "out/generation_config.json")["top_k"], 7);

  tune("other", "3");
  EXPECT_THAT(generate("other"), ElementsAre("b!", " a!"));
  EXPECT_THAT(attempt({"train", "config.yaml", "data.end_of_text=99"}).err,
              AllOf(HasSubstr("data.end_of_text is 99"), HasSubstr("vocabulary")));
}

TEST_F(Tokens, ACheckpointOfVersion01StopsAtItsTokenizersEnd) {
  folder.write("run/step-000003/generation_config.json", R"({"eos_token_id": 0})");
  plait({"export", "run", "out"});
  EXPECT_THAT(ends_in("out/generation_config.json"), ElementsAre(0, 2));
}

TEST_F(Tokens, ACheckpointTokenizesAsTheFolderThatItWasTrainedWith) {
  // In a Mistral's folder, Transformers does not believe the class that the config names.
  folder.write("tokenizer/config.json", R"({"model_type": "mistral"})");
  folder.write("a.txt", "a</s>b");
  const auto tokenize = [&](const std::string& tokenizer) {
    plait({"tokenize", "a.txt", "--tokenizer", tokenizer, "--out", "ids.bin"});
    return folder.read("ids.bin");
  };
  plait({"train", "config.yaml", "train.steps=1", "output=new"});
  EXPECT_EQ(tokenize("new/step-000001"), tokenize("tokenizer"));
  EXPECT_NE(tokenize("run/step-000003"), tokenize("tokenizer"));
}

}  // namespace
}  // namespace plait::testing
