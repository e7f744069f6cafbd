// Hugging Face folders as people really save them.

#include <cstdlib>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/weight_folder.h"
#include "launcher/model/model.h"
#include "launcher/run/metrics.h"
#include "models/hugging_face/export.h"
#include "tests/data/mock_server.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;
using Values = std::vector<float>;

struct Weight {
  std::vector<Index> shape;
  Values values;
};
using Weights = std::map<std::string, Weight>;

Weights read_weights(const fs::path& folder) {
  Weights weights;
  for (const auto& [name, tensor] : open_weight_folder(folder)) {
    Values values(*element_count(tensor.shape));
    StoredTensor flat = tensor;
    flat.shape = {std::ssize(values)};
    flat.strides = {1};
    flat.read({{0, 1}, {0, std::ssize(values)}}, values);
    weights[name] = {tensor.shape, values};
  }
  return weights;
}

Values values_of(const Model& model, const std::string& name, std::optional<Region> region = {}) {
  const auto parameter = std::ranges::find(model.network.parameters, name, &Parameter::name);
  if (parameter == model.network.parameters.end()) return {};
  Values values(region.value_or(parameter->whole()).size());
  model.network.weights(*parameter, region.value_or(parameter->whole()), values);
  return values;
}

// Five letters and a space, and then `added` tokens.
std::string tokenizer_json(int added) {
  std::string tokens;
  for (int i = 0; i < added; ++i) {
    tokens += fmt::format(R"({}{{"id": {}, "content": "<{}>", "special": true}})", i ? "," : "",
                          6 + i, i);
  }
  return R"({"added_tokens": [)" + tokens + R"(], "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "Ġ": 5}}})";
}

class SavedModel : public ::testing::Test {
 protected:
  // Exports a fresh model to `source`, and returns its weights.
  Weights save(const std::string& keys) const {
    const Model model = load_model(
        model_spec(load_config("", {"model={layers: 2, hidden: 16, heads: 4, " + keys + "}"})),
        registry);
    StoredWeights weights{.read = model.network.weights};
    for (const Parameter& parameter : model.network.parameters)
      weights.types[parameter.name] = DType::f32;
    fs::remove_all(source);
    export_model({model.network.config, model.vocabulary.tokens}, weights, {}, registry.families,
                 source);
    return read_weights(source);
  }

  void rewrite(const Weights& weights) const {
    std::vector<SafetensorsWriter::Entry> entries;
    for (const auto& [name, weight] : weights) entries.push_back({name, DType::f32, weight.shape});
    SafetensorsWriter file(source / "model.safetensors", entries);
    for (const auto& [name, weight] : weights) file.append(weight.values);
    file.commit();
  }

  Config config_with(std::vector<std::string> overrides = {}) const {
    overrides.insert(overrides.begin(), "model.pretrained=" + source.string());
    return load_config("", overrides);
  }
  Model load(const std::vector<std::string>& overrides = {}) const {
    notes.clear();
    return load_model(model_spec(config_with(overrides)), registry, recording(notes));
  }
  std::string notes_on(const std::vector<std::string>& overrides = {}) const {
    load(overrides);
    return notes;
  }

  mutable std::string notes;  // Of the last `load`.
  const Registry registry = make_registry();
  const ScratchFolder folder;
  const fs::path source = folder / "model";
};

TEST_F(SavedModel, AStoredHeadIsTheHeadIfItDiffersFromTheEmbedding) {
  for (const auto& [type, embedding] :
       {std::pair{"gpt2", "transformer.wte.weight"}, {"llama", "model.embed_tokens.weight"}}) {
    Weights weights = save(fmt::format("type: {}, tie_embeddings: true", type));
    Weight& head = weights["lm_head.weight"] = weights.at(embedding);
    rewrite(weights);
    EXPECT_TRUE(load().network.config.tie_embeddings);
    EXPECT_THAT(notes_on(), Not(HasSubstr("head")));

    head.values.back() += 1;
    rewrite(weights);
    const Model model = load();
    EXPECT_EQ(values_of(model, "head.weight"), head.values);
    EXPECT_EQ(values_of(model, "tokens.weight"), weights.at(embedding).values);
    EXPECT_THAT(notes, HasSubstr("That head is used"));
    EXPECT_EQ(planned_network(model_spec(config_with()), registry).parameter_count(),
              model.network.parameter_count());
    EXPECT_THAT(notes_on({"model.tie_embeddings=true"}), HasSubstr("It is dropped"));

    ASSERT_EQ(run_plait({"export", source, folder / type}).status, 0);
    EXPECT_EQ(read_weights(folder / type).at("lm_head.weight").values, head.values);
    EXPECT_THAT(folder.read(std::string(type) + "/config.json"),
                HasSubstr("\"tie_word_embeddings\": false"));
  }
}

TEST_F(SavedModel, AMissingHeadIsNotGuessed) {
  Weights weights = save("type: llama");
  weights.erase("lm_head.weight");
  rewrite(weights);
  EXPECT_THAT([&] { load(); }, refuses("lack lm_head.weight", "tie_word_embeddings"));
}

TEST_F(SavedModel, AWrappersNamesMakeNoDifference) {
  for (const ModelType& family : built_in_families()) {
    const Weights plain = save("type: " + family.name);
    const Model expected = load();
    for (const auto& [outer, inner] : {std::pair{"module.", ""},
                                       {"_orig_mod.module.", ""},
                                       {"model.", ""},
                                       {"base_model.model.", ""},
                                       {"", "_checkpoint_wrapped_module._orig_mod."}}) {
      Weights wrapped;
      for (const auto& [name, weight] : plain) {
        const std::size_t block = name.find(".0.");
        wrapped[outer + (block == name.npos ? name : std::string(name).insert(block + 3, inner))] =
            weight;
      }
      rewrite(wrapped);
      const Model model = load();
      EXPECT_THAT(notes, Not(HasSubstr("does not use")));
      for (const Parameter& parameter : expected.network.parameters) {
        EXPECT_TRUE(values_of(model, parameter.name) == values_of(expected, parameter.name))
            << family.name << " " << outer << inner << " " << parameter.name;
      }
    }
  }
}

// Its module for multi-token prediction has a block with the same names.
TEST_F(SavedModel, AMultimodalQwenGivesItsTextModel) {
  Weights whole = {{"model.visual.pos_embed.weight", {{1}, {0}}},
                   {"mtp.layers.0.input_layernorm.weight", {{1}, {0}}}};
  for (const auto& [name, weight] : save("type: qwen3_5_text")) {
    whole[name.starts_with("model.") ? "model.language_model." + name.substr(6) : name] = weight;
  }
  const Model expected = load();
  rewrite(whole);
  write_file(
      source / "config.json",
      Json{{"model_type", "qwen3_5"}, {"text_config", read_json(source / "config.json")}}.dump());
  const Model model = load();
  EXPECT_THAT(notes, Not(HasSubstr("does not use")));
  for (const Parameter& parameter : expected.network.parameters) {
    EXPECT_EQ(values_of(model, parameter.name), values_of(expected, parameter.name));
  }
}

TEST_F(SavedModel, TwoModelsInOneFileOrAnUnmergedAdapterAreRefused) {
  Weights two;
  Weights adapted = {{"base_model.model.transformer.h.0.attn.c_attn.lora_A.weight", {{1}, {0}}}};
  for (const auto& [name, weight] : save("type: gpt2")) {
    two["ema." + name] = two["student." + name] = adapted["base_model.model." + name] = weight;
  }
  rewrite(two);
  EXPECT_THAT([&] { load(); }, refuses("'ema.'", "'student.'"));
  rewrite(adapted);
  EXPECT_THAT([&] { load(); }, refuses("lora_A", "merge_and_unload"));
}

TEST_F(SavedModel, AnAddedTokenStartsAsTheMeanOfTheOthersInAnyRegion) {
  Weights weights = save("type: gptj, vocab: 6");
  for (const char* name : {"transformer.wte.weight", "lm_head.weight"}) {
    for (int i = 0; i < 6 * 16; ++i) weights.at(name).values[i] = i;
  }
  weights.at("lm_head.bias").values = {1, 2, 3, 4, 5, 9};
  rewrite(weights);
  folder.write("model/tokenizer.json", tokenizer_json(2));

  const Model model = load();
  EXPECT_THAT(notes, HasSubstr("grow from 6 to 8 ids"));
  EXPECT_EQ(planned_network(model_spec(config_with()), registry).config.vocab, 8);
  for (const char* name : {"tokens.weight", "head.weight"}) {
    EXPECT_EQ(values_of(model, name, Region{{5, 8}, {3, 5}}), (Values{83, 84, 43, 44, 43, 44}));
    EXPECT_EQ(values_of(model, name, Region{{7, 8}, {15, 16}}), Values{55});
  }
  EXPECT_EQ(values_of(model, "head.bias"), (Values{1, 2, 3, 4, 5, 9, 4, 4}));
  EXPECT_EQ(values_of(model, "head.bias", Region{{0, 1}, {7, 8}}), Values{4});
  EXPECT_EQ(load({"model.vocab=64"}).network.config.vocab, 64);
  EXPECT_THAT([&] { load({"model.vocab=7"}); }, refuses("model.vocab is 7", "8 ids"));
}

TEST_F(SavedModel, ALargerTokenizerOfAnotherKindNeedsTheUsersWord) {
  save("type: gpt2, vocab: 4");
  EXPECT_THAT([&] { load({"model.vocab=7"}); }, refuses("model.vocab is 7", " 4"));
  const std::string other = "data.tokenizer=" + folder.write("t.json", tokenizer_json(1)).string();
  EXPECT_THAT([&] { load({other}); }, refuses("tokenizer", "model.vocab=7"));
  EXPECT_EQ(load({other, "model.vocab=7"}).network.config.vocab, 7);
}

TEST_F(SavedModel, AGrownModelTrainsAlikeOnEveryLayoutAndResumesAndExports) {
  save("type: llama, vocab: 6");
  folder.write("model/tokenizer.json", tokenizer_json(3));
  std::string text;
  for (int i = 0; i < 60; ++i) text += fmt::format("ab<{}>cde {}", i % 3, i % 7 ? "ba" : "dd");
  const fs::path corpus = folder.write("text.txt", text);
  const fs::path config = folder.write("run.yaml", R"(
    data: {seq_len: 8}
    parallel: {tensor: {grain: 1}}
    train: {global_batch: 4, device: cpu, threads: 1}
    optimizer: {lr: 0.01, decay: constant})");
  const auto train = [&](const std::string& run, int steps, int ranks, const Command& layout) {
    Command command = {"train",
                       config,
                       "model.pretrained=" + source.string(),
                       "data.train=" + corpus.string(),
                       "output=" + (folder / run).string(),
                       fmt::format("train.steps={}", steps)};
    command.insert(command.end(), layout.begin(), layout.end());
    const Outcome outcome = run_plait(command, ranks);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    Values losses;
    for (const StepMetrics& step : read_metrics(folder / run)) losses.push_back(step.loss);
    return losses;
  };
  setenv("PLAIT_CACHE", (folder / "cache").c_str(), 1);
  const Values expected = train("alone", 4, 1, {});
  // Of the two tensor ranks, the second holds one old row and the three new ones.
  train("split", 2, 4, {"parallel.tensor.size=2", "parallel.data.zero=3"});
  const Values losses = train("split", 4, 2, {"parallel.pipeline.size=2"});
  unsetenv("PLAIT_CACHE");
  EXPECT_THAT(losses, Pointwise(FloatNear(2e-5), expected));

  ASSERT_EQ(run_plait({"export", folder / "split", folder / "out"}).status, 0);
  EXPECT_THAT(folder.read("out/config.json"), HasSubstr("\"vocab_size\": 9"));
  const Model exported = load({"model.pretrained=" + (folder / "out").string()});
  EXPECT_EQ(notes, "");
  EXPECT_NE(values_of(exported, "tokens.weight", Region{{6, 7}, {0, 16}}),
            values_of(exported, "tokens.weight", Region{{7, 8}, {0, 16}}));
}

TEST_F(SavedModel, AHubModelThatCannotRunIsRefusedAfterItsConfigAlone) {
  MockServer hub([](const std::string& request) {
    const bool is_mamba = request.find("/mamba/") != std::string::npos;
    return http_response(200, fmt::format(R"({{"model_type": "{}"}})", is_mamba ? "mamba" : "gpt2"),
                         "X-Repo-Commit: c0ffee\r\n");
  });
  const auto refusal = [&](const Command& arguments) {
    Command command = {"env",
                       "HF_ENDPOINT=" + hub.url(),
                       "HF_HUB_OFFLINE=0",
                       "no_proxy=*",
                       "HF_HOME=" + folder.path().string(),
                       "HF_HUB_CACHE=" + (folder / "hub").string(),
                       "HF_TOKEN=hf_made_up",
                       plait_command({}).front()};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return run_command(command).err;
  };
  EXPECT_THAT(refusal({"generate", "--prompt=a", "model.pretrained=org/mamba"}),
              HasSubstr("model_type is 'mamba'"));
  EXPECT_THAT(refusal({"export", "org/mamba", folder / "out"}), HasSubstr("model_type is 'mamba'"));
  EXPECT_THAT(refusal({"generate", "--prompt=a", "model={pretrained: org/gpt, type: llama}"}),
              HasSubstr("model.type is llama"));
  const std::vector<std::string> requests = hub.take_requests();
  EXPECT_EQ(requests.size(), 2);
  EXPECT_THAT(requests, Each(HasSubstr("/config.json ")));
}

}  // namespace
}  // namespace plait::testing
