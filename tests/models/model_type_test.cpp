// A user's ModelType: its options, its Hugging Face tables, and variations of a built-in family.

#include <stdexcept>

#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/weights/weight_folder.h"
#include "launcher/model/model.h"
#include "models/hugging_face/export.h"
#include "plait/decoder.h"
#include "tests/support/errors.h"
#include "tests/support/reports.h"
#include "tests/support/scratch_folder.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Not;
using Overrides = std::vector<std::string>;
using Values = std::vector<float>;

// A Llama with an extra norm after each MLP, and an option of each type.
ModelType normed_llama() {
  ModelType type =
      variation(families::llama(), "normed", [](Decoder& decoder, const ModelConfig& config) {
        if (config.integer("depth") < -5) throw std::invalid_argument("depth is below -5.");
        for (DecoderBlock& block : decoder.blocks)
          block.mlp.then("post_norm", Norm{.kind = NormKind::rms});
      });
  type.defaults.activation = Activation::relu;
  type.defaults.options = {{"gain", 1.5},
                           {"depth", 2},
                           {"fancy", false},
                           {"style", "plain"},
                           {"skipped", std::vector<std::int64_t>{}}};
  return type;
}

// The same as a family of its own in Transformers.
ModelType stored_normed_llama() {
  ModelType type = normed_llama();
  type.name = "stored";
  type.hugging_face.model_type = "post_llama";
  type.hugging_face.architecture = "PostLlamaForCausalLM";
  type.hugging_face.keys.push_back({"post_gain", "options.gain", "1.0"});
  type.hugging_face.keys.push_back({"post_depth", "options.depth", "2"});
  type.hugging_face.keys.push_back({.key = "segments", .omitted = "2", .only = "1"});
  type.hugging_face.modules.push_back(
      {"blocks.*.post_norm", {"model.layers.*.post"}, Packing::one_row});
  type.hugging_face.modules.push_back({"norm.weight", {"final_gain"}});
  type.hugging_face.unused = {"model.pooler."};
  return type;
}

Values values_of(const Model& model, const std::string& name) {
  const Parameter& parameter = *std::ranges::find(model.network.parameters, name, &Parameter::name);
  Values values(parameter.size());
  model.network.weights(parameter, parameter.whole(), values);
  return values;
}

class OwnModel : public ::testing::Test {
 protected:
  Model load(const Overrides& overrides) const {
    notes.clear();
    return load_model(model_spec(load_config("", overrides)), registry, recording(notes));
  }
  std::string notes_on(const Overrides& overrides) const {
    load(overrides);
    return notes;
  }
  auto loading(const Overrides& overrides) const {
    return [this, overrides] { load(overrides); };
  }

  Model small(const std::string& keys) const {
    return load({"train.seed=7", "model={layers: 2, hidden: 16, heads: 4, " + keys + "}"});
  }

  // Exports it, and returns the override that loads it again.
  std::string save(const Model& model) const {
    StoredWeights weights{.read = model.network.weights};
    for (const Parameter& parameter : model.network.parameters)
      weights.types[parameter.name] = DType::f32;
    export_model({model.network.config, model.vocabulary.tokens}, weights, {}, registry.families,
                 folder.path());
    return "model.pretrained=" + folder.path().string();
  }

  // Rewrites the folder with zeros, and with the tensor `from` under the name `to`.
  void rename_tensor(const std::string& from, const std::string& to) const {
    const StoredTensors tensors = open_weight_folder(folder.path());
    std::vector<SafetensorsWriter::Entry> entries;
    for (const auto& [name, tensor] : tensors) {
      entries.push_back({name == from ? to : name, DType::f32, tensor.shape});
    }
    SafetensorsWriter file(folder / "model.safetensors", entries);
    for (const auto& [name, tensor] : tensors) file.append(Values(*element_count(tensor.shape)));
    file.commit();
  }

  mutable std::string notes;  // Of the last `load`.
  Registry registry = make_registry({.models = {normed_llama(), stored_normed_llama()}});
  ScratchFolder folder;
};

TEST_F(OwnModel, OptionsTakeTheirDeclaredTypesAndSurviveWriting) {
  const Config given = load_config(
      folder.write("a.yaml", "model: {type: normed, options: {gain: 3, depth: 9, style: '007'}}"),
      {"model.options.depth=-1", "model.options={fancy: yes, skipped: [4, 1]}"});
  for (const Config& config :
       {given, load_config(folder.write("b.yaml", config_text(settings_of(given))), {})}) {
    const Model model = load_model(model_spec(config), registry);
    const ModelConfig stored =
        parse_checkpoint_json(checkpoint_json(description_of(model, {})), "", registry.families)
            .config;
    for (const ModelConfig& resolved : {model.network.config, stored}) {
      EXPECT_EQ(resolved.number("gain"), 3);
      EXPECT_EQ(resolved.integer("depth"), -1);
      EXPECT_TRUE(resolved.flag("fancy"));
      EXPECT_EQ(resolved.text("style"), "007");
      EXPECT_THAT(resolved.integers("skipped"), ElementsAre(4, 1));
    }
  }
  EXPECT_EQ(load({"model.type=normed", "model.options.gain=2", "model.options.gain=~"})
                .network.config.number("gain"),
            1.5);
}

TEST_F(OwnModel, ABadOptionIsRefusedByName) {
  const auto setting = [&](const std::string& text) {
    return loading({"model.type=normed", "model.options" + text});
  };
  EXPECT_THAT(setting(".gian=2"), refuses("command line: model.options.gian", "mean gain?"));
  EXPECT_THAT(setting(".zzz=2"), refuses("depth, fancy, gain"));
  EXPECT_THAT(setting(".depth=2.5"), refuses("model.options.depth is '2.5'", "a whole number"));
  EXPECT_THAT(setting(".fancy=[1]"), refuses("model.options.fancy", "true or false"));
  EXPECT_THAT(setting(".skipped=[a]"), refuses("model.options.skipped", "list of whole numbers"));
  EXPECT_THAT(setting(".gain={a: 1}"), refuses("model.options.gain", "one value"));
  EXPECT_THAT(setting("=3"), refuses("model.options is 3", "section"));
  EXPECT_THAT(setting(".depth=-6"), refuses("normed", "below -5"));
  EXPECT_THAT(loading({"model.options.gain=2"}), refuses("model.options.gain", "gpt2"));
  EXPECT_THAT([&] { small("type: normed").network.config.integer("gain"); },
              refuses("'gain'", "a number"));
}

TEST_F(OwnModel, ACheckpointsOptionsAreThoseOfTheProgram) {
  Json json =
      Json::parse(checkpoint_json(description_of(small("type: normed, options: {gain: 4}"), {})));
  const auto parse = [&] { return parse_checkpoint_json(json.dump(), "index", registry.families); };
  json.erase("options.gain");
  EXPECT_EQ(parse().config.number("gain"), 1.5);
  json["options.lost"] = 1;
  EXPECT_THAT(parse, refuses("options.lost", "normed"));
}

TEST_F(OwnModel, AVariationStartsFromItsFamilysFolder) {
  const Model llama = small("type: llama");
  const std::string source = save(llama);
  const Model model = load({source, "model.type=normed", "model.options.gain=2"});
  EXPECT_EQ(model.network.config.hidden, 16);
  EXPECT_EQ(model.network.config.activation, Activation::relu);
  for (const Parameter& parameter : llama.network.parameters) {
    EXPECT_TRUE(values_of(model, parameter.name) == values_of(llama, parameter.name));
  }
  EXPECT_THAT(values_of(model, "blocks.1.post_norm.weight"), Each(1.F));
  EXPECT_THAT(notes, HasSubstr("blocks.0.post_norm.weight and 1 more (32 values)"));
  // Its own table names the gains, but a Llama's folder need not have them.
  EXPECT_THAT(notes_on({source, "model.type=stored"}), HasSubstr("start fresh"));
  EXPECT_TRUE(registry.schedules.contains("normed"));

  rename_tensor("model.layers.1.mlp.up_proj.weight", "other");
  EXPECT_THAT(loading({source, "model.type=normed"}), refuses("lack model.layers.1.mlp.up_proj"));
}

TEST_F(OwnModel, AVariationMayDropAPretrainedWeightButNotReshapeOne) {
  registry = make_registry({.models = {variation(families::llama(), "ungated",
                                                 [](Decoder& decoder, const ModelConfig&) {
                                                   decoder.blocks[1].mlp.up.gated = false;
                                                 }),
                                       variation(families::llama(), "parallel",
                                                 [](Decoder& decoder, const ModelConfig&) {
                                                   decoder.blocks[1].wiring =
                                                       Wiring::parallel_on_one_norm;
                                                 })}});
  const std::string source = save(small("type: llama"));
  EXPECT_THAT(loading({source, "model.type=ungated"}),
              refuses("blocks.1.mlp.up.weight is 64 x 16", "128 x 16"));
  EXPECT_THAT(notes_on({source, "model.type=parallel"}), HasSubstr("blocks.1.mlp_norm.weight"));
}

TEST_F(OwnModel, ATableOfNamesExportsAndLoads) {
  const Model model = small("type: stored, options: {gain: 0.25}");
  const std::string source = save(model);
  const Json config = Json::parse(folder.read("config.json"));
  EXPECT_EQ(config["model_type"], "post_llama");
  EXPECT_EQ(config["post_gain"], 0.25);
  EXPECT_EQ(config["segments"], 1);
  const StoredTensors tensors = open_weight_folder(folder.path());
  EXPECT_THAT(tensors.at("model.layers.1.post.weight").shape, ElementsAre(1, 16));
  EXPECT_THAT(tensors, AllOf(Contains(Key("final_gain")), Not(Contains(Key("model.norm.weight")))));

  const Model loaded = load({source});
  EXPECT_EQ(notes, "");
  EXPECT_EQ(loaded.network.config.number("gain"), 0.25);
  for (const Parameter& parameter : model.network.parameters) {
    EXPECT_TRUE(values_of(loaded, parameter.name) == values_of(model, parameter.name));
  }
  EXPECT_THAT(loading({source, "model.options.gain=2"}),
              refuses("model.options.gain is 2", "has 0.25"));
  EXPECT_THAT(loading({source, "model.type=llama"}), refuses("model.type is llama", "stored"));

  rename_tensor("model.layers.0.post.weight", "model.pooler.weight");
  EXPECT_THAT(loading({source}), refuses("lack model.layers.0.post.weight"));
  ModelType marked = stored_normed_llama();
  marked.hugging_face.modules.push_back({"blocks.0.post_norm", {}});
  registry = make_registry({.models = {marked}});
  EXPECT_THAT(notes_on({source}), HasSubstr("blocks.0.post_norm.weight (16 values)"));
  EXPECT_EQ(std::ranges::count(notes, '\n'), 1);

  Json changed = config;
  changed.erase("segments");
  folder.write("config.json", changed.dump());
  EXPECT_THAT(loading({source}), refuses("segments is 2"));
}

TEST_F(OwnModel, AnExportThatWouldBeAnotherModelIsRefused) {
  EXPECT_THAT([&] { save(small("type: normed")); }, refuses("is a normed", "a plain llama"));
  EXPECT_THAT([&] { save(small("type: stored, options: {fancy: true}")); },
              refuses("options.fancy is true"));
  ModelType nameless = stored_normed_llama();
  nameless.hugging_face.modules.push_back({"blocks.*.post_norm", {}});
  ModelType renamed = families::llama();
  renamed.name = "renamed";
  registry = make_registry({.models = {nameless, renamed, {"bare", renamed.build}}});
  EXPECT_THAT([&] { save(small("type: stored")); }, refuses("blocks.0.post_norm.weight"));
  EXPECT_THAT([&] { save(small("type: renamed")); }, refuses("a plain llama"));
  EXPECT_THAT([&] { save(small("type: bare")); }, refuses("no Hugging Face form"));
  EXPECT_TRUE(is_empty(folder.path()));
}

TEST_F(OwnModel, ATableThatContradictsItselfIsRefused) {
  const auto adding = [](const std::function<void(ModelType&)>& change) {
    ModelType type = stored_normed_llama();
    change(type);
    return [type] { make_registry({.models = {type}}); };
  };
  EXPECT_THAT(
      adding([](ModelType& type) { type.hugging_face.keys.push_back({"g", "options.gian"}); }),
      refuses("options.gian", "options.gain"));
  EXPECT_THAT(adding([](ModelType& type) {
                type.hugging_face.keys.push_back({"act", "activation", "silu"});
              }),
              refuses("the key act"));
  EXPECT_THAT(
      adding([](ModelType& type) { type.hugging_face.modules.push_back({"blocks.*.a", {"a"}}); }),
      refuses("stars"));
  EXPECT_THAT(adding([](ModelType& type) { type.base = "lama"; }), refuses("base", "lama"));

  ModelType type = stored_normed_llama();
  type.hugging_face.modules.push_back({"norm", {"a", "b"}});
  registry = make_registry({.models = {type}});
  EXPECT_THAT([&] { save(small("type: stored")); }, refuses("norm.weight", "2 names for 1 parts"));
}

TEST(Part, AWrapperKeepsThePathAndAFollowerRunsBesideIt) {
  Decoder decoder(resolve_model({.fields = {{"layers", 1}}}));
  decoder.blocks[0].mlp.down.wrap([](const Module& inner) {
    return [inner](const Scope& scope, Value x) {
      return scope.call("norm", Norm{}, inner(scope, x));
    };
  });
  decoder.blocks[0].mlp.down.then("again", Linear{.outputs = 128, .bias = false});
  decoder.blocks[0].mlp.down.bias = false;
  std::vector<std::string> names;
  for (const Parameter& parameter : parameters_of(decoder)) {
    if (parameter.name.starts_with("blocks.0.mlp.")) names.push_back(parameter.name.substr(13));
  }
  EXPECT_THAT(names, ElementsAre("up.weight", "up.bias", "down.weight", "down.norm.weight",
                                 "down.norm.bias", "again.weight"));
}

}  // namespace
}  // namespace plait::testing
