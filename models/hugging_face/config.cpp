#include "models/hugging_face/config.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/suggestion.h"
#include "data/weights/quantized.h"
#include "models/fields.h"
#include "models/hugging_face/config_keys.h"
#include "models/json.h"
#include "models/side_files.h"

namespace plait {
namespace {

JsonField given_value(const JsonField& root, const ConfigKey& key) {
  for (const auto& [field, alias] : size_aliases) {
    if (key.field == field && root[alias]) return root[alias];
  }
  return root[key.key];
}

void read_key(const JsonField& root, const std::string& source, const ConfigKey& key,
              ModelConfig& config) {
  const Json omitted = parse_table_json(key.omitted, key);
  const JsonField given = given_value(root, key);
  const JsonField value = given ? given : JsonField(omitted, source, key.key);
  // For these, null is not the default, but says that there is none or that it is derived.
  const bool takes_null =
      key.field == "kv_heads" || key.field == "head_size" || key.field == "padding_id";
  if (key.read) {
    key.read({root.json().contains(key.key) ? given : value, root}, config);
  } else if (key.field.empty()) {
    if (value.json() == (key.only.empty() ? omitted : parse_table_json(key.only, key))) return;
    refuse("{} is {:.80}, an option that Plait does not have.", value.place(), value.json().dump());
  } else if (value && (given || !takes_null || !root.json().contains(key.key))) {
    for_each_field(config, [&](const ModelField& field, auto& member) {
      if (field.name == key.field) read_field(value, member);
    });
  }
}

const ModelType& family_of_folder(const JsonField& file, const std::vector<ModelType>& families) {
  const JsonField type = file["model_type"];
  const Json first = file.json().value(Json::json_pointer("/architectures/0"), Json());
  const std::string architecture = first.is_string() ? first.get<std::string>() : "";
  if (const ModelType* family = family_stored_as(families, type.text(), architecture))
    return *family;
  for (const ModelType& family : families) {
    const std::string& multimodal = family.hugging_face.multimodal_type;
    if (multimodal.empty() || multimodal != type.text()) continue;
    const std::string& own = family.hugging_face.model_type;
    const JsonField text = file["text_config"];
    if (text.json().is_object() && text["model_type"] && text["model_type"].json() != own) {
      text["model_type"].refuse_as_not(
          fmt::format("{}, the text model that Plait takes from a {}", own, multimodal));
    }
    return family;
  }
  std::vector<std::string_view> known;
  for (const ModelType& family : families) {
    const std::string& name = family.hugging_face.model_type;
    if (family_stored_as(families, name) == &family) known.push_back(name);
  }
  refuse(
      "{} is '{:.80}', which is not a model that Plait has. Use one of {}, or add it as "
      "docs/own-model.md shows.",
      type.place(), type.text(), fmt::join(known, ", "));
}

// The text model's keys, with those that the whole model has a say in.
Json text_config_of(const JsonField& whole) {
  const JsonField text = whole["text_config"];
  if (text && !text.json().is_object()) text.refuse_as_not("an object");
  Json json = text ? text.json() : Json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "tie_word_embeddings"}) {
    if (whole[key]) json[key] = whole[key].json();
  }
  return json;
}

DType stated_type(const JsonField& config) {
  const Json& name = config[config["dtype"] ? "dtype" : "torch_dtype"].json();
  if (config["quantization_config"]) return DType::f32;
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

}  // namespace

void check_config_keys(const ModelType& family) {
  std::vector<std::string> fields;
  for (const auto& [name, value] : shown_fields(family.defaults)) fields.push_back(name);
  for (const ConfigKey& key : family.hugging_face.keys) {
    parse_table_json(key.omitted, key);
    if (!key.only.empty()) parse_table_json(key.only, key);
    if (key.field.empty() || std::ranges::count(fields, key.field) > 0) continue;
    refuse(
        "The model '{}' reads the key {} into '{}', which its config lacks. The nearest is '{}'.",
        family.name, key.key, key.field, nearest(key.field, fields));
  }
}

ModelDescription parse_hugging_face_config(const std::string& text, const std::string& source,
                                           const std::vector<ModelType>& families) {
  const Json file = parse_json(text, source);
  const JsonField whole(file, source);
  const ModelType& family = family_of_folder(whole, families);
  if (whole["quantization_config"]) require_known_quantization(whole["quantization_config"]);
  const std::string& type = whole["model_type"].text();
  const bool is_multimodal = type != family.hugging_face.model_type;
  const Json json = is_multimodal ? text_config_of(whole) : file;
  const JsonField root(json, source, is_multimodal ? "text_config" : "");
  const std::vector<ConfigKey>& keys = family.hugging_face.keys;
  ModelConfig config = family.defaults;
  for (const ConfigKey& key : keys) read_key(root, source, key, config);
  const KeyNamer name_key = [&](std::string_view field) {
    const auto key = std::ranges::find(keys, field, &ConfigKey::field);
    return fmt::format("{}: {}", source, key == keys.end() ? field : key->key);
  };
  const auto& qkv_groups = family.hugging_face.qkv_groups;
  return {.config = complete(config, family, name_key),
          .tokens = read_tokens(root),
          .qkv_groups = qkv_groups ? qkv_groups({root, root}) : standard_qkv_groups,
          .is_multimodal = is_multimodal,
          .stated_type = stated_type(whole)};
}

bool is_multimodal_config(const std::string& text, const HuggingFaceForm& form) {
  return !form.multimodal_type.empty() &&
         parse_json(text, model_config_name).value("model_type", Json()) == form.multimodal_type;
}

std::optional<std::vector<TokenId>> generation_stop_tokens(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / generation_config_name;
  if (!exists(path)) return std::nullopt;
  const Json json = read_json(path);
  return token_ids(JsonField(json, path.string())["eos_token_id"]);
}

}  // namespace plait
