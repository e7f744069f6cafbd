// An export is its source folder, with only what training changed.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/file.h"
#include "data/json.h"
#include "data/weights/weight_folder.h"
#include "tests/oracle/checks.h"
#include "tests/support/program.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using Files = std::map<std::string, std::string>;

const std::string old_template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}";

std::vector<std::string> all_folders() {
  std::vector<std::string> names = {"gemma3_multimodal"};
  for (const auto& entry : fs::directory_iterator(source_path("tests/oracle/models"))) {
    names.push_back("models" / entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

class Export : public ::testing::TestWithParam<std::string> {
 protected:
  // The model, with a tokenizer and with files that Plait does not read.
  Export() {
    fs::create_directory(source);
    for (const char* name : {"config.json", "model.safetensors"}) {
      fs::copy(source_path("tests/oracle") / GetParam() / name, source);
    }
    scratch.write("source/tokenizer.json",
                  R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "added_tokens": [{"id": 2, "content": "<end>", "special": true}],
        "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1}}})");
    const Json config = read_json(source / "config.json");
    const Json length = config.value("max_position_embeddings", Json(7));
    scratch.write("source/tokenizer_config.json", Json{{"tokenizer_class", "GPT2Tokenizer"},
                                                       {"eos_token", "<end>"},
                                                       {"model_max_length", length},
                                                       {"chat_template", old_template}}
                                                      .dump());
    scratch.write("source/additional_chat_templates/tool_use.jinja", "b" + old_template);
    scratch.write("source/generation_config.json", R"({"eos_token_id": 2, "top_p": 0.9})");
    scratch.write("source/LICENSE", "Mine.");
    std::string text;
    for (int i = 0; i < 300; ++i) text += i % 3 == 0 ? 'a' : 'b';
    scratch.write("text.txt", text);
  }

  static void plait(const Command& arguments) {
    const Outcome outcome = run_plait(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  Command training(const Command& more) const {
    return joined({"train", "model.pretrained=" + source.string(), "optimizer.lr=0",
                   "data={seq_len: 16, train: " + (scratch / "text.txt").string() + "}",
                   "train={device: cpu, threads: 1, steps: 1, global_batch: 1}",
                   "output=" + (scratch / "run").string()},
                  more);
  }

  Files side_files(const std::string& folder) const {
    Files files;
    for (const fs::path& path : fs::recursive_directory_iterator(scratch / folder)) {
      if (is_directory(path) || path.extension() == ".safetensors") continue;
      files[path.lexically_relative(scratch / folder)] = read_text(path, 1 << 20);
    }
    return files;
  }

  std::vector<float> logits_of(const Command& model) const {
    plait(joined({"generate", "train.device=cpu", "--prompt=abbabaabbabababb", "--max-new-tokens=0",
                  "--logits=" + (scratch / "logits").string()},
                 model));
    return logits_in(scratch / "logits");
  }

  ScratchFolder scratch;
  const fs::path source = scratch / "source";
};

TEST_P(Export, OfAnUntrainedCopyHasItsSourcesFilesByteForByte) {
  const Files files = side_files("source");
  plait({"export", source, scratch / "direct"});
  EXPECT_EQ(side_files("direct"), files);

  plait(training({}));
  plait(training({"train.steps=2"}));
  plait({"export", scratch / "run", scratch / "out"});
  EXPECT_EQ(side_files("out"), files);
  const StoredTensors ours = open_weight_folder(scratch / "out");
  const StoredTensors theirs = open_weight_folder(source);
  EXPECT_EQ(ours.size(), theirs.size());
  for (const auto& [name, tensor] : theirs) {
    ASSERT_TRUE(ours.contains(name)) << name;
    ASSERT_EQ(ours.at(name).shape, tensor.shape) << name;
    EXPECT_EQ(values_of(ours.at(name)), values_of(tensor)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Models, Export, ::testing::ValuesIn(all_folders()),
                         [](const auto& name) { return fs::path(name.param).filename().string(); });

using ChangedExport = Export;

TEST_P(ChangedExport, NeedsNoSourceAndHasANewTemplateEverywhere) {
  const std::string new_template = "a" + old_template;
  plait(training({"data.chat_template=" + scratch.write("new.jinja", new_template).string()}));
  Files expected = side_files("source");
  fs::remove_all(source);
  plait({"export", scratch / "run", scratch / "out"});
  Files files = side_files("out");
  Json config = Json::parse(expected.extract("tokenizer_config.json").mapped());
  config["chat_template"] = new_template;
  EXPECT_EQ(Json::parse(files.extract("tokenizer_config.json").mapped()), config);
  expected.erase("additional_chat_templates/tool_use.jinja");
  expected["chat_template.jinja"] = new_template;
  EXPECT_EQ(files, expected);
}

TEST_P(ChangedExport, SaysHowLongTheSamplesWereAndKeepsTheScaling) {
  Json expected = read_json(source / "config.json");
  expected["max_position_embeddings"] = 8;
  scratch.write("source/config.json", expected.dump());
  scratch.write("source/tokenizer_config.json", R"({"model_max_length": 8})");
  plait(training({}));
  plait({"export", scratch / "run", scratch / "out"});
  expected["max_position_embeddings"] = 16;
  EXPECT_EQ(read_json(scratch / "out/config.json"), expected);
  EXPECT_EQ(read_json(scratch / "out/tokenizer_config.json")["model_max_length"], 16);
}

TEST_P(ChangedExport, OfALengthenedModelIsTheSourceWithThoseKeysEditedByHand) {
  const Json yarn = {{"rope_type", "yarn"}, {"factor", 4}, {"original_max_position_embeddings", 8}};
  const Command keys = {"model.rope_theta=2e4", "model.max_positions=32",
                        "model.rope_scaling=" + yarn.dump()};
  plait(training(keys));
  plait(training(joined(keys, {"train.steps=2"})));
  plait({"export", scratch / "run", scratch / "out"});

  Json expected = read_json(source / "config.json");
  expected.update({{"rope_theta", 2e4},
                   {"max_position_embeddings", 32},
                   {"rope_scaling", yarn},
                   {"rope_parameters", yarn}});
  expected["rope_parameters"]["rope_theta"] = 2e4;
  EXPECT_EQ(read_json(scratch / "out/config.json"), expected);
  const std::vector<float> before = logits_of({"model.pretrained=" + source.string()});
  scratch.write("source/config.json", expected.dump());
  const std::vector<float> by_hand = logits_of({"model.pretrained=" + source.string()});
  EXPECT_EQ(logits_of({"model.pretrained=" + (scratch / "run").string()}), by_hand);
  EXPECT_GT(largest_difference(before, by_hand), 1e-3);
}

TEST_P(ChangedExport, OfAdaptersOnALengthenedModelBringsABaseThatIsToo) {
  plait(training({"model.rope_theta=50", "lora.rank=2"}));
  plait({"export", scratch / "run", scratch / "out", "--adapter"});
  EXPECT_EQ(logits_of({"model.pretrained=" + (scratch / "out").string()}),
            logits_of({"model.pretrained=" + source.string(), "model.rope_theta=50"}));
}

TEST_P(ChangedExport, AScalingThatIsMisspeltIsRefused) {
  for (const auto& [scaling, part] : {std::pair{"{factor: 2}", "rope_type"},
                                      {"{type: linear, factr: 2}", "factor"},
                                      {"{type: dynamic, factor: 2}", "dynamic"},
                                      {"{type: linear, factor: 0}", "above 0"}}) {
    const Outcome outcome = run_plait(training({fmt::format("model.rope_scaling={}", scaling)}));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(part));
  }
}

INSTANTIATE_TEST_SUITE_P(Models, ChangedExport,
                         ::testing::Values("models/llama", "models/qwen2_yarn"),
                         [](const auto& name) { return fs::path(name.param).filename().string(); });

using RescaledExport = Export;

// DeepSeek's scaling holds an option of its own, and gpt-oss takes none for YaRN.
TEST_P(RescaledExport, HasOnlyWhatTheNewScalingSays) {
  const Json original = read_json(source / "config.json");
  const Json yarn = {{"rope_type", "yarn"}, {"factor", 8}, {"original_max_position_embeddings", 8}};
  Json weighted = yarn;
  weighted.update({{"mscale", 1}, {"mscale_all_dim", 0.5}});
  for (const Json& scaling : {Json{{"rope_type", "default"}}, yarn, weighted}) {
    scratch.write("source/config.json", original.dump());
    for (const char* folder : {"run", "out"}) fs::remove_all(scratch / folder);
    plait(training({"model.rope_scaling=" + scaling.dump()}));
    plait({"export", scratch / "run", scratch / "out"});
    Json edited = original;
    edited["rope_parameters"] = scaling;
    edited["rope_parameters"]["rope_theta"] = original.at("rope_parameters").at("rope_theta");
    scratch.write("source/config.json", edited.dump());
    EXPECT_EQ(logits_of({"model.pretrained=" + (scratch / "out").string()}),
              logits_of({"model.pretrained=" + source.string()}))
        << scaling;
  }
}

INSTANTIATE_TEST_SUITE_P(Models, RescaledExport,
                         ::testing::Values("models/deepseek_v3", "models/deepseek_v3_plain",
                                           "models/gpt_oss"),
                         [](const auto& name) { return fs::path(name.param).filename().string(); });

TEST(ExportOfAFreshModel, NeedsHeadsThatDivideTheWidthOnlyWhereTransformersDoes) {
  const ScratchFolder scratch;
  const std::string text = scratch.write("text.txt", std::string(100, 'a'));
  const std::string llama = scratch.write("llama.json", R"({"model_type": "llama"})");
  for (const auto& [model, status] : {std::pair<std::string, int>{"model.type=qwen3", 0},
                                      {"model.type=llama", 2},
                                      {"model.architecture=" + llama, 2}}) {
    for (const char* folder : {"run", "out"}) fs::remove_all(scratch / folder);
    const Outcome trained = run_plait(
        {"train", model, "model={layers: 1, hidden: 8, heads: 3, kv_heads: 3}",
         "model={head_size: 4, mlp_hidden: 8, vocab: 256}", "data={seq_len: 8, tokenizer: bytes}",
         "data.train=" + text, "train={steps: 1, global_batch: 1, device: cpu}",
         "output=" + (scratch / "run").string()});
    ASSERT_EQ(trained.status, 0) << trained.err;
    EXPECT_EQ(run_plait({"export", scratch / "run", scratch / "out"}).status, status) << model;
  }
}

// Transformers gives a qwen2 its own pattern, which splits a number into its digits.
TEST(ExportOfAFreshModel, IsRefusedIfItsTypeWouldChangeItsTokens) {
  const ScratchFolder scratch;
  scratch.write("tokenizer/tokenizer.json",
                R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "model": {"type": "BPE", "merges": ["1 2"], "vocab": {"1": 0, "2": 1, "12": 2}}})");
  scratch.write("tokenizer/tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  scratch.write("text.txt", std::string(100, '2'));
  const auto in = [&](const std::string& name) { return (scratch / name).string(); };
  for (const std::string type : {"qwen2", "mistral"}) {
    const Outcome trained = run_plait(
        {"train", "model={layers: 1, hidden: 8, heads: 2}", "model.type=" + type,
         "data.train=" + in("text.txt"), "data.tokenizer=" + in("tokenizer"), "data.seq_len=8",
         "train={steps: 1, global_batch: 1, device: cpu}", "output=" + in(type)});
    ASSERT_EQ(trained.status, 0) << trained.err;
  }
  // Another class is no reason to refuse, if it gives the same ids.
  EXPECT_EQ(run_plait({"export", in("mistral"), in("same")}).status, 0);

  const Outcome refused = run_plait({"export", in("qwen2"), in("out")});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("Qwen2Tokenizer"));
  EXPECT_TRUE(fs::is_empty(scratch / "out"));
  EXPECT_EQ(run_plait({"export", in("qwen2"), in("out"), "--allow-changed-tokenizer"}).status, 0);
}

}  // namespace
}  // namespace plait::testing
