#include "models/description.h"

#include <limits>

#include "core/error.h"
#include "data/json_fields.h"
#include "models/fields.h"
#include "models/side_files.h"

namespace plait {
namespace {

constexpr int max_int = std::numeric_limits<int>::max();

void read(const JsonField& json, bool& field) { field = json.flag(); }
void read(const JsonField& json, int& field) { field = static_cast<int>(json.count(max_int)); }
void read(const JsonField& json, double& field) { field = json.number(); }
void read(const JsonField& json, std::string& field) { field = json.text(); }
void read(const JsonField& json, Activation& field) {
  field = activation_named(json.text(), json.place());
}
void read(const JsonField& json, std::vector<int>& field) {
  for (const JsonField& item : json.items()) read(item, field.emplace_back());
}

Json fields_of(const ModelConfig& config) {
  Json json;
  for_each_field(config, [&]<class T>(const char* name, const T& field) {
    if constexpr (std::is_same_v<T, Activation>) {
      json[name] = name_of(field);
    } else {
      json[name] = field;
    }
  });
  return json;
}

// One id or a list. Some configs say -1 for none.
std::vector<TokenId> token_ids(const JsonField& json) {
  std::vector<TokenId> ids;
  for (const JsonField& id : json.json().is_array() ? json.items() : std::vector{json}) {
    if (id && id.number() >= 0) read(id, ids.emplace_back());
  }
  return ids;
}

SpecialTokens read_tokens(const JsonField& json) {
  const auto first = [&](const char* key) {
    const std::vector<TokenId> ids = token_ids(json[key]);
    return ids.empty() ? std::nullopt : std::optional(ids.front());
  };
  return {first("bos_token_id"), first("pad_token_id"), token_ids(json["eos_token_id"])};
}

void write_tokens(const SpecialTokens& tokens, Json& json) {
  json["bos_token_id"] = tokens.start ? Json(*tokens.start) : Json();
  json["pad_token_id"] = tokens.padding ? Json(*tokens.padding) : Json();
  const std::vector<TokenId>& ends = tokens.end_of_text;
  json["eos_token_id"] = ends.empty() ? Json() : ends.size() == 1 ? Json(ends[0]) : Json(ends);
}

// GPT-Neo's [[["global", "local"], 12]]: lists of kinds, each with how often it repeats.
void read_attention_types(const JsonField& json, ModelConfig& config) {
  int layer = 0;
  for (const JsonField& entry : json.items()) {
    const std::vector<JsonField> pair = entry.items();
    if (pair.size() != 2) entry.refuse_as_not("a list of kinds and a count");
    const std::vector<JsonField> kinds = pair[0].items();
    for (Index i = 0; i < pair[1].count(max_layers) * std::ssize(kinds); ++i, ++layer) {
      const JsonField& kind = kinds[i % kinds.size()];
      if (kind.text() != "global" && kind.text() != "local") kind.refuse_as_not("global or local");
      if (kind.text() == "local") config.local_layers.push_back(layer);
      if (layer > max_layers) break;
    }
  }
  if (layer != config.layers) json.refuse_as_not(fmt::format("{} layers long", config.layers));
}

Json attention_types(const ModelConfig& config) {
  std::vector<std::string> kinds(config.layers, "global");
  for (const int layer : config.local_layers) kinds.at(layer) = "local";
  return Json::array({Json::array({kinds, 1})});
}

// Transformers 4 calls this object rope_scaling. Version 5 calls it rope_parameters, and moves
// rope_theta into it.
void read_rope(const JsonField& root, ModelConfig& config) {
  const JsonField rope = root[root["rope_scaling"] ? "rope_scaling" : "rope_parameters"];
  if (!rope) return;
  Rotary& rotary = config.rotary;
  if (rope["rope_theta"]) read(rope["rope_theta"], rotary.theta);
  if (const JsonField part = rope["partial_rotary_factor"]; part && part.number() != 1) {
    part.refuse_as_not("1");
  }
  const JsonField type = rope[rope["rope_type"] ? "rope_type" : "type"];
  if (!type || type.text() == "default") return;
  if (type.text() != "llama3") type.refuse_as_not("default or llama3, the kinds that Plait has");
  read(rope["factor"], rotary.factor);
  read(rope["low_freq_factor"], rotary.low_frequency_factor);
  read(rope["high_freq_factor"], rotary.high_frequency_factor);
  read(rope["original_max_position_embeddings"], rotary.original_positions);
}

Json rope_scaling(const Rotary& rotary) {
  if (rotary.factor == 1 && rotary.original_positions == Rotary().original_positions) return {};
  return {{"rope_type", "llama3"},
          {"factor", rotary.factor},
          {"low_freq_factor", rotary.low_frequency_factor},
          {"high_freq_factor", rotary.high_frequency_factor},
          {"original_max_position_embeddings", rotary.original_positions}};
}

// Every family also takes these names for its sizes.
JsonField given_value(const JsonField& root, const ConfigKey& key) {
  for (const auto& [field, alias] : {std::pair{"layers", "num_hidden_layers"},
                                     {"hidden", "hidden_size"},
                                     {"heads", "num_attention_heads"},
                                     {"max_positions", "max_position_embeddings"}}) {
    if (key.field == field && root[alias]) return root[alias];
  }
  return root[key.key];
}

void read_key(const JsonField& root, const std::string& source, const ConfigKey& key,
              ModelConfig& config) {
  const Json omitted = Json::parse(key.omitted);
  const JsonField given = given_value(root, key);
  const JsonField value = given ? given : JsonField(omitted, source, key.key);
  if (key.key == "rope_scaling") {
    read_rope(root, config);
  } else if (key.key == "attention_types") {
    read_attention_types(value, config);
  } else if (key.key == "rotary_dim" && root.json().contains(key.key)) {
    read(given, config.rotary.features);  // Here null does not stand for the default.
  } else if (key.key == "multi_query") {
    config.kv_heads = value.flag() ? 1 : 0;
  } else if (key.field.empty() && value.json() != omitted) {
    refuse("{} is {:.80}, an option that Plait does not have.", value.place(), value.json().dump());
  } else if (value) {
    for_each_field(config, [&](std::string_view name, auto& field) {
      if (name == key.field) read(value, field);
    });
  }
}

// Unless told, Transformers guesses the tokenizer's class from the model's family. It would then
// split text wrongly for, say, a Llama that was trained with GPT-2's tokenizer.
void write_tokenizer_class(const std::vector<std::filesystem::path>& files, Json& json) {
  const auto find = [&](const char* name) {
    return std::ranges::find(files, name, &std::filesystem::path::filename);
  };
  const auto config = find("tokenizer_config.json");
  if (config != files.end() && read_json(*config).contains("tokenizer_class")) return;
  if (find("merges.txt") != files.end()) json["tokenizer_class"] = "GPT2Tokenizer";
  if (find("tokenizer.json") != files.end()) json["tokenizer_class"] = "PreTrainedTokenizerFast";
}

const Family& hugging_face_family(const std::vector<Family>& families, const std::string& type,
                                  const std::string& subject) {
  const Family& family = find_family(families, type, subject);
  if (family.hugging_face.architecture.empty()) {
    refuse("{} is '{}', which has no Hugging Face form.", subject, type);
  }
  return family;
}

}  // namespace

std::string checkpoint_json(const ModelDescription& model) {
  Json json = fields_of(model.config);
  write_tokens(model.tokens, json);
  json["trained_eos_token_id"] = model.tokens.trained_ends;
  json["token_rules"] = model.tokens.rules;
  return json.dump();
}

ModelDescription parse_checkpoint_json(const std::string& text, const std::string& source,
                                       const std::vector<Family>& families) {
  const Json json = parse_json(text, source);
  const JsonField root(json, source, "model");
  ModelConfig config;
  for_each_field(config, [&](const char* name, auto& field) { read(root[name], field); });
  const Family& family = find_family(families, config.type, root["type"].place());
  const KeyNamer name_key = [&](std::string_view key) { return root[std::string(key)].place(); };
  SpecialTokens tokens = read_tokens(root);
  tokens.trained_ends = token_ids(root["trained_eos_token_id"]);
  tokens.rules = checkpoint_token_rules(text, source);
  return {complete(config, family, name_key), tokens};
}

TokenRules checkpoint_token_rules(const std::string& text, const std::string& source) {
  const Json json = parse_json(text, source);
  const JsonField rules = JsonField(json, source, "model")["token_rules"];
  return rules ? TokenRules(rules.count(Index(TokenRules::current))) : TokenRules::version_0_1;
}

ModelDescription parse_hugging_face_config(const std::string& text, const std::string& source,
                                           const std::vector<Family>& families) {
  const Json json = parse_json(text, source);
  const JsonField root(json, source);
  const JsonField type = root["model_type"];
  const Family& family = hugging_face_family(families, type.text(), type.place());
  if (root["quantization_config"]) {
    refuse("{}: has a quantization_config. Use the model's fp32, fp16 or bf16 weights.", source);
  }
  const std::vector<ConfigKey>& keys = family.hugging_face.keys;
  ModelConfig config = family.defaults;
  for (const ConfigKey& key : keys) read_key(root, source, key, config);
  const KeyNamer name_key = [&](std::string_view field) {
    const auto key = std::ranges::find(keys, field, &ConfigKey::field);
    return fmt::format("{}: {}", source, key == keys.end() ? field : key->key);
  };
  // Of all CodeGen models, only the two that are stored in 8 groups give their head size.
  const Json& head_size = root["head_dim"].json();
  return {complete(config, family, name_key), read_tokens(root),
          head_size == 128 || head_size == 256 ? 8 : standard_qkv_groups};
}

std::string hugging_face_config(const ModelDescription& model, DType type,
                                const std::vector<std::filesystem::path>& side_files,
                                const std::vector<Family>& families) {
  const ModelConfig& config = model.config;
  const HuggingFaceNames& names =
      hugging_face_family(families, config.type, "The model's type").hugging_face;
  if (config.hidden % config.heads != 0) {
    refuse("Transformers needs the {} heads to divide the hidden size, {}.", config.heads,
           config.hidden);
  }
  const char* type_name = type == DType::f32   ? "float32"
                          : type == DType::f16 ? "float16"
                                               : "bfloat16";
  Json json = {{"model_type", config.type},
               {"architectures", Json::array({names.architecture})},
               {"dtype", type_name},
               {"torch_dtype", type_name}};
  write_tokens(model.tokens, json);
  write_tokenizer_class(side_files, json);
  const Json fields = fields_of(config);
  for (const ConfigKey& key : names.keys) {
    if (key.field.empty()) continue;
    json[key.key] = key.key == "rope_scaling"      ? rope_scaling(config.rotary)
                    : key.key == "attention_types" ? attention_types(config)
                    : key.key == "multi_query"     ? Json(config.kv_heads == 1)
                                                   : fields.at(key.field);
  }
  std::string text = json.dump(2) + "\n";

  const ModelConfig understood = parse_hugging_face_config(text, "config.json", families).config;
  if (const auto lost = first_difference(config, understood)) {
    refuse("This model's {} is {}, but Transformers' {} can only have {}. It cannot be exported.",
           lost->field, lost->first, names.architecture, lost->second);
  }
  return text;
}

std::optional<std::vector<TokenId>> generation_stop_tokens(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / generation_config_name;
  if (!exists(path)) return std::nullopt;
  const Json json = read_json(path);
  return token_ids(JsonField(json, path.string())["eos_token_id"]);
}

}  // namespace plait
