#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/weight_folder.h"
#include "launcher/model/model.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"
#include "models/hugging_face/export.h"
#include "tests/support/errors.h"
#include "tests/support/program.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Overrides = std::vector<std::string>;

Model model_of(const Overrides& overrides, const Reporter& reporter = {}) {
  return load_model(model_spec(load_config("", overrides)), make_registry(), reporter);
}

ModelDescription parse(const std::string& json) {
  return parse_hugging_face_config(json, "config.json", built_in_families());
}

Index count_parameters(const std::string& json) {
  const ModelConfig config = parse(json).config;
  const Module module = find_family(built_in_families(), config.type).build(config);
  return Network{{parameters_of(module)}}.parameter_count();
}

std::vector<float> values_of(const Model& model, const Parameter& parameter, const Region& region) {
  std::vector<float> values(region.size());
  model.network.weights(parameter, region, values);
  return values;
}

void save(const Model& model, const std::filesystem::path& folder, Index shard_bytes = 1 << 30,
          DType type = DType::f32) {
  StoredWeights weights{.read = model.network.weights};
  for (const Parameter& parameter : model.network.parameters) weights.types[parameter.name] = type;
  export_model({model.network.config, model.vocabulary.tokens}, weights, {}, built_in_families(),
               folder, shard_bytes);
}

Json exported_config(const std::string& source) {
  return Json::parse(hugging_face_config(parse(source), DType::f32, "", built_in_families()));
}

TEST(Families, AMistralHasLayerTypesOnlyWhereItsBlocksDiffer) {
  const std::string start =
      R"({"model_type": "mistral", "num_hidden_layers": 2, "sliding_window": 16)";
  const std::string mixed = start + R"(, "layer_types": ["full_attention", "sliding_attention"]})";
  EXPECT_EQ(parse(mixed).config.local_layers, std::vector{1});
  EXPECT_EQ(exported_config(mixed)["layer_types"], Json::parse(mixed)["layer_types"]);
  EXPECT_FALSE(exported_config(start + "}").contains("layer_types"));
}

TEST(Families, APhi3HasTheThreeKeysThatTransformers4Takes) {
  const std::string source = R"({"model_type": "phi3", "hidden_size": 8, "num_attention_heads": 2,
      "original_max_position_embeddings": 128,
      "rope_scaling": {"type": "longrope", "short_factor": [1, 1.5], "long_factor": [2, 3]}})";
  EXPECT_EQ(exported_config(source)["rope_scaling"], Json::parse(source)["rope_scaling"]);
}

TEST(Families, AMixtralTakesTheKeysThatItWasMadeWith) {
  const ModelRequest request = {.type = "mixtral",
                                .fields = {{"mlp_hidden", 100}, {"expert_hidden", 70}}};
  EXPECT_EQ(resolve_model(request, {.pretrained = resolve_model(request)}).expert_hidden, 70);
}

// The counts are those of Transformers' own classes with their default configs.
TEST(Families, OmittedKeysGiveTransformersDefaultModels) {
  EXPECT_EQ(count_parameters(R"({"model_type": "gpt2"})"), 124'439'808);
  EXPECT_EQ(count_parameters(R"({"model_type": "gpt_neo"})"), 1'315'575'808);
  EXPECT_EQ(count_parameters(R"({"model_type": "gptj"})"), 6'050'882'784);
  EXPECT_EQ(count_parameters(R"({"model_type": "codegen"})"), 6'050'882'784);
  EXPECT_EQ(count_parameters(R"({"model_type": "gpt_bigcode"})"), 111'446'784);
  EXPECT_EQ(count_parameters(R"({"model_type": "llama"})"), 6'738'415'616);
  EXPECT_EQ(count_parameters(R"({"model_type": "qwen2"})"), 12'049'846'272);
  EXPECT_EQ(count_parameters(R"({"model_type": "qwen3"})"), 12'049'461'248);
  EXPECT_EQ(count_parameters(R"({"model_type": "mistral"})"), 7'241'732'096);
  EXPECT_EQ(count_parameters(R"({"model_type": "gemma3_text"})"), 2'628'658'432);
  EXPECT_EQ(count_parameters(R"({"model_type": "phi3"})"), 3'821'079'552);
  EXPECT_EQ(count_parameters(R"({"model_type": "smollm3"})"), 3'075'098'624);
  EXPECT_EQ(count_parameters(R"({"model_type": "gpt_neox"})"), 20'554'567'680);
  EXPECT_EQ(count_parameters(R"({"model_type": "opt"})"), 125'239'296);
  EXPECT_EQ(count_parameters(R"({"model_type": "starcoder2"})"), 3'030'371'328);
  EXPECT_EQ(count_parameters(R"({"model_type": "mixtral"})"), 46'702'792'704);
  EXPECT_EQ(count_parameters(R"({"model_type": "qwen2_moe"})"), 14'315'784'192);
  EXPECT_EQ(count_parameters(R"({"model_type": "qwen3_moe"})"), 15'350'731'776);
}

// Transformers counts the routers' choice biases and the blocks' scalars as buffers.
TEST(Families, SoDoThoseOfTheNewerFamilies) {
  for (const auto& [type, count] : {std::pair<const char*, Index>{"qwen3_5_text", 8'953'803'264},
                                    {"qwen3_5_moe_text", 34'660'610'688},
                                    {"gpt_oss", 116'829'156'672},
                                    {"deepseek_v3", 671'026'419'200},
                                    {"gemma4_text", 5'077'177'886},
                                    {"gemma2", 2'614'341'888},
                                    {"olmo3", 6'888'624'128},
                                    {"granite", 6'738'415'616},
                                    {"ministral3", 8'489'553'920}}) {
    EXPECT_EQ(count_parameters(fmt::format(R"({{"model_type": "{}"}})", type)), count) << type;
  }
}

TEST(Families, Gemma4TakesItsGlobalHeadsInEitherSpelling) {
  const std::string start = R"({"model_type": "gemma4_text", "num_hidden_layers": 12,
                                "attention_k_eq_v": true, )";
  const ModelConfig old =
      parse(start + R"("global_head_dim": 384, "num_global_key_value_heads": 2})").config;
  EXPECT_EQ(old.integer("global_head_dim"), 384);
  const std::string heads = R"({"head_dim": 384, "num_key_value_heads": 2})";
  const std::string by_layer = start + R"("per_layer_config": {"11": )" + heads;
  EXPECT_FALSE(first_difference(old, parse(by_layer + R"(, "05": )" + heads + "}}").config));
  EXPECT_THAT([&] { parse(by_layer + "}}"); }, refuses("per_layer_config", "global"));
}

TEST(Families, AnOptionOfANewerFamilyThatPlaitLacksIsRefusedByName) {
  for (const auto& [type, key, value] :
       {std::tuple{"deepseek_v3", "scoring_func", R"("softmax")"},
        {"deepseek_v3", "topk_method", R"("greedy")"},
        {"gemma4_text", "use_bidirectional_attention", R"("all")"},
        {"gemma4_text", "enable_moe_block", "true"},
        {"gemma2", "attn_logit_softcapping", "-1"},
        {"ministral3", "rope_parameters", R"({"rope_type": "default"})"},
        {"qwen3_5_text", "layer_types", R"(["sliding_attention"])"},
        {"mistral3", "text_config", R"({"model_type": "mistral"})"}}) {
    const std::string json = fmt::format(R"({{"model_type": "{}", "{}": {}}})", type, key, value);
    EXPECT_THAT([&] { parse(json); }, refuses(key));
  }
}

TEST(Families, FreshProjectionsIntoTheResidualStreamShrinkWithDepth) {
  const Model model = model_of({"model.type=llama", "model.layers=8"});
  for (const Parameter& parameter : model.network.parameters) {
    const bool adds =
        parameter.name.ends_with("out.weight") || parameter.name.ends_with("down.weight");
    EXPECT_FLOAT_EQ(parameter.deviation, parameter.is_vector() ? 0 : adds ? 0.005 : 0.02);
    EXPECT_EQ(parameter.mean, parameter.is_vector() ? 1 : 0);
  }
}

TEST(Resolving, WhatIsLeftOutIsTheFamilysOwn) {
  const ModelConfig gpt2 = resolve_model({}, {.tokenizer_vocab = 300, .seq_len = 50});
  EXPECT_THAT((std::vector{gpt2.kv_heads, gpt2.head_size, gpt2.mlp_hidden, gpt2.vocab,
                           gpt2.max_positions, gpt2.window}),
              ElementsAre(4, 32, 512, 300, 50, 0));
  EXPECT_EQ(resolve_model({.type = "gpt_bigcode"}).kv_heads, 1);
  EXPECT_EQ(resolve_model({.type = "gptj"}).rotary.features, 32);
  EXPECT_EQ(resolve_model({.type = "codegen", .fields = {{"hidden", 512}}}).rotary.features, 64);
  EXPECT_EQ(resolve_model({.type = "llama", .fields = {{"hidden", 512}}}).rotary.features, 128);
  EXPECT_THAT(resolve_model({.type = "gpt_neo", .fields = {{"layers", 5}}}).local_layers,
              ElementsAre(1, 3));
  EXPECT_THAT(resolve_model({.fields = {{"layers", 2}, {"window", 9}}}).local_layers,
              ElementsAre(0, 1));
}

Model of_architecture(const std::string& json, const Overrides& overrides) {
  const ScratchFolder folder;
  const std::string file = folder.write("config.json", json);
  return model_of(joined({"model.architecture=" + file, "model.layers=2"}, overrides));
}

TEST(Architecture, SizesThatFollowedFromOthersGoOnFollowingThem) {
  const Overrides smaller = {"model.hidden=256", "model.heads=8"};
  const auto sizes = [&](const std::string& json) {
    const ModelConfig config = of_architecture(json, smaller).network.config;
    return std::vector{config.kv_heads, config.head_size, config.mlp_hidden};
  };
  EXPECT_THAT(sizes(R"({"model_type": "gpt2"})"), ElementsAre(8, 32, 1024));
  EXPECT_THAT(sizes(R"({"model_type": "llama", "num_key_value_heads": 4, "head_dim": 48})"),
              ElementsAre(4, 48, 11008));
}

TEST(Architecture, ANewHeadSizeKeepsTheShareThatTurns) {
  const auto turning = [](const std::string& json) {
    return of_architecture(json, {"model.hidden=256", "model.heads=8"})
        .network.config.rotary.features;
  };
  EXPECT_EQ(turning(R"({"model_type": "gpt_neox"})"), 8);
  EXPECT_EQ(turning(R"({"model_type": "gpt_neox", "rotary_pct": 1.0})"), 32);
  EXPECT_EQ(turning(R"({"model_type": "phi3", "partial_rotary_factor": 0.75})"), 24);
}

TEST(Architecture, GainsAWindow) {
  EXPECT_THAT(of_architecture(R"({"model_type": "llama"})", {"model.window=64"})
                  .network.config.local_layers,
              ElementsAre(0, 1));
}

TEST(Architecture, LeavesItsSpecialIdsBehindForAnotherTokenizer) {
  const std::string opt = R"({"model_type": "opt", "eos_token_id": 2, "pad_token_id": 1})";
  const Model own = of_architecture(opt, {});
  EXPECT_THAT(own.vocabulary.ends.stop_tokens, ElementsAre(2));
  EXPECT_EQ(own.network.config.padding_id, 1);
  const Model other = of_architecture(opt, {"data.tokenizer=bytes"});
  EXPECT_EQ(other.vocabulary.ends.stop_tokens, model_of({}).vocabulary.ends.stop_tokens);
  EXPECT_EQ(other.network.config.padding_id, std::nullopt);
}

TEST(Resolving, ImpossibleSizesAreRefusedByKey) {
  const auto resolving = [](const ModelRequest& request) {
    return [=] { resolve_model(request); };
  };
  EXPECT_THAT(resolving({.type = "gpt3"}), refuses("model.type", "gpt_neo"));
  EXPECT_THAT(resolving({.fields = {{"heads", 5}}}), refuses("model.heads is 5", "128"));
  EXPECT_THAT(resolving({.fields = {{"kv_heads", 3}}}), refuses("model.kv_heads is 3"));
  EXPECT_THAT(resolving({.fields = {{"vocab", 100}}}), refuses("model.vocab is 100", "256"));
  EXPECT_THAT(resolving({.fields = {{"max_positions", 64}}}), refuses("data.seq_len is 128", "64"));
  EXPECT_THAT(resolving({.fields = {{"rotary_dim", 8}}}), refuses("model.rotary_dim", "learns"));
  EXPECT_THAT(resolving({.type = "gptj", .fields = {{"rotary_dim", 7}}}),
              refuses("model.rotary_dim is 7"));
  EXPECT_THAT(resolving({.type = "llama", .fields = {{"hidden", 36}}}),
              refuses("model.head_size is 9", "even"));
  EXPECT_THAT(resolving({.fields = {{"activation", "mish"}}}), refuses("model.activation", "mish"));
}

TEST(Resolving, AKeyThatWouldDoNothingIsRefused) {
  const auto loading = [](const std::string& keys) { return [=] { model_of({"model=" + keys}); }; };
  EXPECT_THAT(loading("{rope_theta: 500}"), refuses("model.rope_theta", "learns"));
  EXPECT_THAT(loading("{type: gptj, qkv_groups: 8}"), refuses("model.qkv_groups", "only codegen"));
  EXPECT_THAT(loading("{type: codegen, qkv_groups: 2}"),
              refuses("model.qkv_groups is 2", "4 or 8"));
}

TEST(Resolving, APretrainedModelsDropoutMayChangeButNotItsSizes) {
  const ModelContext context{.pretrained = parse(R"({"model_type": "gpt2"})").config};
  EXPECT_EQ(resolve_model({.fields = {{"layers", 12}}}, context).residual_dropout, 0.1);
  const ModelConfig config =
      resolve_model({.fields = {{"dropout", 0.0}, {"attention_dropout", 0.5}}}, context);
  EXPECT_EQ(config.residual_dropout, 0);
  EXPECT_EQ(config.attention_dropout, 0.5);
  EXPECT_THAT([&] { resolve_model({.fields = {{"layers", 6}}}, context); },
              refuses("model.layers is 6", "12"));
  EXPECT_THAT([&] { resolve_model({.type = "llama"}, context); }, refuses("model.type is llama"));
}

TEST(HuggingFaceConfig, WhatPlaitLacksIsRefusedByName) {
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("falcon")", "'falcon'"},
           {R"("mamba")", "qwen3_moe"},
           {R"("gpt2", "add_cross_attention": true)", "add_cross_attention"},
           {R"("gpt2", "activation_function": "quick_gelu")", "activation_function"},
           {R"("gpt2", "n_layer": 2.5)", "n_layer is 2.5"},
           {R"("gpt2", "n_layer": 2000000000)", "n_layer is 2000000000"},
           {R"("gpt2", "n_head": 0)", "n_head is 0"},
           {R"("gpt_neo", "num_layers": 3)", "attention_types"},
           {R"("gptj", "rotary_dim": null)", "rotary_dim"},
           {R"("llama", "rope_scaling": {"type": "dynamic", "factor": 2})", "\"dynamic\""},
           {R"("llama", "rope_parameters": {"rope_type": "linear"})", "factor"},
           {R"("qwen2", "rope_parameters": {"full_attention": {}})", "rope_parameters"},
           {R"("qwen3", "layer_types": ["full_attention"])", "32 layers long"},
           {R"("qwen3", "num_hidden_layers": 1, "layer_types": ["linear_attention"])",
            "linear_attention"},
           {R"("mistral", "layer_types": [])", "layer_types"},
           {R"("gemma3_text", "final_logit_softcapping": 30)", "final_logit_softcapping"},
           {R"("gemma3_text", "use_bidirectional_attention": true)", "use_bidirectional"},
           {R"("gemma3_text", "sliding_window_pattern": 0)", "sliding_window_pattern"},
           {R"("phi3", "rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]})",
            "48 numbers"},
           {R"("gpt_neox", "rotary_pct": 1.5)", "rotary_pct"},
           {R"("opt", "layerdrop": 0.1)", "layerdrop"},
           {R"("llama", "rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary"},
           {R"("llama", "quantization_config": {"bits": 4})", "quantization_config"}}) {
    const std::string json = "{\"model_type\": " + keys + "}";
    EXPECT_THAT([&] { parse(json); }, refuses("config.json", message)) << json;
  }
}

TEST(HuggingFaceConfig, Versions4And5SpellTheSameRope) {
  const std::string scaling = R"("rope_type": "llama3", "factor": 32, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 8192}})";
  const std::string start = R"({"model_type": "llama", )";
  const ModelConfig old = parse(start + R"("rope_theta": 5e5, "rope_scaling": {)" + scaling).config;
  EXPECT_EQ(old.rotary.theta, 5e5);
  EXPECT_EQ(old.rotary.factor, 32);
  EXPECT_FALSE(first_difference(
      old, parse(start + R"("rope_parameters": {"rope_theta": 5e5, )" + scaling).config));
}

TEST(HuggingFaceConfig, WindowsAreWhereEachFamilyPutsThem) {
  const auto local_layers = [](const std::string& keys) {
    return parse(R"({"num_hidden_layers": 7, "model_type": )" + keys + "}").config.local_layers;
  };
  EXPECT_EQ(parse(R"({"model_type": "mistral"})").config.window, 4096);
  EXPECT_THAT(local_layers(R"("mistral", "sliding_window": null)"), ElementsAre());
  EXPECT_THAT(local_layers(R"("qwen2", "sliding_window": 9, "max_window_layers": 5)"),
              ElementsAre());
  EXPECT_THAT(local_layers(R"("qwen2", "use_sliding_window": true, "max_window_layers": 5)"),
              ElementsAre(5, 6));
  EXPECT_THAT(local_layers(R"("gemma3_text")"), ElementsAre(0, 1, 2, 3, 4, 6));
  EXPECT_THAT(local_layers(R"("gemma3_text", "sliding_window_pattern": 2)"),
              ElementsAre(0, 2, 4, 6));
  EXPECT_THAT(local_layers(R"("smollm3", "use_sliding_window": true, "sliding_window": 9)"),
              ElementsAre(3));
  EXPECT_THAT(resolve_model({.type = "gemma3_text", .fields = {{"layers", 7}}}).local_layers,
              ElementsAre(0, 1, 2, 3, 4, 6));
}

TEST(HuggingFaceConfig, NullIsNotTheDefaultForKeyValueHeadsOrThePaddingId) {
  const ModelConfig config =
      parse(R"({"model_type": "smollm3", "num_key_value_heads": null, "pad_token_id": null})")
          .config;
  EXPECT_EQ(config.kv_heads, 16);
  EXPECT_EQ(config.padding_id, std::nullopt);
  EXPECT_EQ(parse(R"({"model_type": "smollm3"})").config.padding_id, 128004);
  EXPECT_EQ(parse(R"({"model_type": "gpt_neox", "pad_token_id": 1})").config.padding_id,
            std::nullopt);
}

TEST(HuggingFaceConfig, CodeGensHeadSizeTellsItsGroups) {
  EXPECT_EQ(parse(R"({"model_type": "codegen"})").qkv_groups, 4);
  EXPECT_EQ(parse(R"({"model_type": "codegen", "head_dim": 256})").qkv_groups, 8);
}

// The first feature of each run, in the order that the file has them, for 8 heads of size 2.
std::vector<Index> stored_order(const std::string& type, int groups) {
  const Model model = model_of({"model={hidden: 16, heads: 8, kv_heads: 8, type: " + type + "}"});
  const auto qkv = std::ranges::find(model.network.parameters, "blocks.0.attention.qkv.weight",
                                     &Parameter::name);
  const auto parts =
      stored_parts(find_family(built_in_families(), type).hugging_face, *qkv, groups);
  std::vector<Index> order;
  for (const StoredRun& run : parts.front().runs) order.push_back(run.features.begin);
  order.resize(6);
  return order;
}

TEST(HuggingFaceNames, FusedQkvWeightsAreInTheFamilysOrder) {
  EXPECT_THAT(stored_order("codegen", 4), ElementsAre(0, 32, 16, 4, 36, 20));
  EXPECT_THAT(stored_order("codegen", 8), ElementsAre(0, 32, 16, 2, 34, 18));
  EXPECT_THAT(stored_order("gpt_bigcode", 0), ElementsAre(0, 16, 32, 2, 18, 34));
}

class Folders : public ::testing::Test {
 protected:
  static Model small(const std::string& keys) {
    return model_of({"model={layers: 2, hidden: 48, heads: 8, mlp_hidden: 50, " + keys + "}"});
  }

  Model load() const { return model_of({"model.pretrained=" + folder.path().string()}); }

  void edit_config(const std::string& from, const std::string& to) const {
    std::string text = folder.read("config.json");
    folder.write("config.json", text.replace(text.find(from), from.size(), to));
  }

  ScratchFolder folder;
};

TEST_F(Folders, ASecondNetworkTakesTheFirstsVocabulary) {
  const Model saved = small("type: llama");
  save(saved, folder.path());
  const Model student = small("type: gpt2");
  const Registry registry = make_registry();
  const ModelOrigin origin =
      find_origin({.pretrained = folder.path()}, registry.families, HubFiles::model);
  const Network teacher = load_network({}, origin, student.vocabulary, registry);
  EXPECT_EQ(teacher.config.type, "llama");
  const Parameter& head = teacher.parameters.back();
  std::vector<float> values(head.size());
  teacher.weights(head, head.whole(), values);
  EXPECT_EQ(values, values_of(saved, head, head.whole()));
}

TEST_F(Folders, AnyRegionOfAShardedExportIsTheModels) {
  for (const ModelType& family : built_in_families()) {
    const Model model = small("type: " + family.name);
    save(model, folder / family.name, /*shard_bytes=*/30'000);
    ASSERT_TRUE(exists(folder / family.name / "model.safetensors.index.json"));
    const Model loaded = model_of({"model.pretrained=" + (folder / family.name).string()});
    EXPECT_FALSE(first_difference(model.network.config, loaded.network.config));
    for (const Parameter& parameter : model.network.parameters) {
      const Index first_column = std::min<Index>(5, parameter.columns / 3);  // A head has few.
      const Index last_column = std::max(first_column + 1, parameter.columns - 3);
      const Region region{{parameter.rows / 3, parameter.rows}, {first_column, last_column}};
      EXPECT_TRUE(values_of(loaded, parameter, region) == values_of(model, parameter, region))
          << family.name << " " << parameter.name;
    }
  }
}

TEST_F(Folders, WeightsThatContradictTheConfigAreNamed) {
  save(small("type: gpt2"), folder.path());
  edit_config("\"n_layer\": 2", "\"n_layer\": 3");
  EXPECT_THAT([&] { load(); }, refuses("lack transformer.h.2.ln_1.weight"));
  edit_config("\"n_layer\": 3", "\"n_layer\": 1");
  EXPECT_THAT(reports_of(model_of, Overrides{"model.pretrained=" + folder.path().string()}),
              HasSubstr("transformer.h.1."));
  edit_config("\"n_inner\": 50", "\"n_inner\": 51");
  EXPECT_THAT([&] { load(); }, refuses("h.0.mlp.c_fc.weight", "[48, 50]", "[48, 51]"));
  remove(folder / "model.safetensors");
  EXPECT_THAT([&] { load(); }, refuses("has no weights"));
  remove(folder / "config.json");
  EXPECT_THAT([&] { load(); }, refuses("holds no model"));
}

TEST_F(Folders, EndOfTextIsTheModelsElseTheTokenizers) {
  save(small("type: llama"), folder.path());
  edit_config("\"eos_token_id\": 0", "\"eos_token_id\": null");
  EXPECT_THAT(load().vocabulary.ends.stop_tokens, ElementsAre(0));
  edit_config("\"eos_token_id\": null", "\"eos_token_id\": [7, 9]");
  EXPECT_THAT(load().vocabulary.ends.stop_tokens, ElementsAre(7, 9));
  folder.write("generation_config.json", R"({"eos_token_id": 11})");
  EXPECT_THAT(load().vocabulary.ends.stop_tokens, ElementsAre(11));
}

TEST_F(Folders, WhatTransformersCannotRunIsNotExported) {
  const auto saving = [&](const Model& model) {
    return [this, model] { save(model, folder / "a"); };
  };
  EXPECT_THAT(saving(small("kv_heads: 2")), refuses("kv_heads is 2", "GPT2LMHeadModel"));
  EXPECT_THAT(saving(small("type: llama, window: 4")), refuses("window is 4"));
  EXPECT_THAT(saving(model_of({"model={type: codegen, heads: 2}"})), refuses("--as gptj"));
  EXPECT_FALSE(exists(folder / "a"));
  folder.write("a/notes.txt", "mine");
  EXPECT_THAT(saving(small("type: gpt2")), refuses("is not empty"));
}

TEST_F(Folders, ExportRefusesQkvGroupsForAnotherFamily) {
  save(small("type: gptj"), folder / "in", 1 << 30, DType::f32);
  EXPECT_EQ(run_plait({"export", folder / "in", folder / "out", "model.qkv_groups=8"}).status, 2);
  EXPECT_FALSE(exists(folder / "out"));
}

TEST_F(Folders, ExportKeepsTheElementTypeAndTokenizerAndSaysHowCodeGenWasRead) {
  save(small("type: codegen"), folder / "in", 1 << 30, DType::bf16);
  folder.write("in/merges.txt", "a b\n");
  const Outcome outcome =
      run_plait({"export", folder / "in", folder / "out", "--as", "gptj", "model.qkv_groups=8"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("in 8 groups"));
  EXPECT_THAT(folder.read("out/config.json"), HasSubstr("GPTJForCausalLM"));
  EXPECT_EQ(folder.read("out/merges.txt"), "a b\n");

  // In 8 groups of one head of 6, the second head's keys are the rows from 30.
  const StoredTensor keys =
      open_weight_folder(folder / "out").at("transformer.h.1.attn.k_proj.weight");
  const StoredTensor fused =
      open_weight_folder(folder / "in").at("transformer.h.1.attn.qkv_proj.weight");
  EXPECT_EQ(keys.type, DType::bf16);
  std::vector<float> converted(6 * 48);
  std::vector<float> original(6 * 48);
  keys.read({{6, 12}, {0, 48}}, converted);
  fused.read({{30, 36}, {0, 48}}, original);
  EXPECT_TRUE(converted == original);
}

}  // namespace
}  // namespace plait::testing
