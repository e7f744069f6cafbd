#include "models/hugging_face/config.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/suggestion.h"
#include "models/fields.h"
#include "models/json.h"
#include "models/side_files.h"

namespace plait {
namespace {

// JSON text from a family's table.
Json parse_table_json(const std::string& text, const ConfigKey& key) {
  return parse_json(text, fmt::format("The model's value for the key {}", key.key));
}

// Every family also takes these names for its sizes.
JsonField given_value(const JsonField& root, const ConfigKey& key) {
  for (const auto& [field, alias] : {std::pair{"layers", "num_hidden_layers"},
                                     {"hidden", "hidden_size"},
                                     {"heads", "num_attention_heads"},
                                     {"max_positions", "max_position_embeddings"},
                                     {"experts", "num_experts"},
                                     {"experts", "num_local_experts"}}) {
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
    for_each_field(config, [&](std::string_view name, auto& field) {
      if (name == key.field) read_field(value, field);
    });
  }
}

void write_keys(const std::vector<ConfigKey>& keys, const ModelConfig& config, Json& json) {
  const Json fields = fields_of(config);
  for (const ConfigKey& key : keys) {
    if (key.write) {
      json[key.key] = parse_table_json(key.write(config), key);
    } else if (!key.field.empty()) {
      // A null leaves the tokenizer's padding token named.
      if (!fields.at(key.field).is_null()) json[key.key] = fields.at(key.field);
    } else if (!key.only.empty()) {
      json[key.key] = parse_table_json(key.only, key);
    }
  }
}

// Unless told, Transformers guesses the tokenizer's class from the model's family. It would then
// split text wrongly for, say, a Llama that was trained with GPT-2's tokenizer.
void write_tokenizer_class(const std::vector<std::filesystem::path>& files, Json& json) {
  const auto find = [&](const char* name) {
    return std::ranges::find(files, name, &std::filesystem::path::filename);
  };
  const auto config = find("tokenizer_config.json");
  if (config != files.end() &&
      parse_json(side_file_content(*config), config->string()).contains("tokenizer_class"))
    return;
  if (find("merges.txt") != files.end()) json["tokenizer_class"] = "GPT2Tokenizer";
  if (find("tokenizer.json") != files.end()) json["tokenizer_class"] = "PreTrainedTokenizerFast";
}

const ModelType& family_of_folder(const JsonField& type, const std::vector<ModelType>& families) {
  if (const ModelType* family = family_stored_as(families, type.text())) return *family;
  for (const ModelType& family : families) {
    const std::string& multimodal = family.hugging_face.multimodal_type;
    if (!multimodal.empty() && multimodal == type.text()) return family;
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

void require_own_form(const ModelType& family, const std::vector<ModelType>& families) {
  const ModelType* owner = family_stored_as(families, family.hugging_face.model_type);
  if (owner == nullptr) {
    refuse(
        "The model's type is '{}', which has no Hugging Face form. To export it, give its "
        "ModelType a `hugging_face`.",
        family.name);
  }
  if (owner->name != family.name) {
    refuse(
        "This model is a {0}, but Transformers would read it as a plain {1}. It cannot be "
        "exported, unless its `hugging_face` gets a model_type and names of its own.",
        family.name, owner->name);
  }
}

}  // namespace

void check_config_keys(const ModelType& family) {
  std::vector<std::string> fields;
  for (auto& [name, value] : shown_fields(family.defaults)) fields.push_back(std::move(name));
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
  const ModelType& family = family_of_folder(whole["model_type"], families);
  if (whole["quantization_config"]) {
    refuse("{}: has a quantization_config. Use the model's fp32, fp16 or bf16 weights.", source);
  }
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
  ModelDescription model = {complete(config, family, name_key), read_tokens(root),
                            qkv_groups ? qkv_groups({root, root}) : standard_qkv_groups};
  if (is_multimodal) {
    model.notes = fmt::format("{} is of a multimodal {}. Plait takes its text model alone, a {}.\n",
                              source, type, family.name);
  }
  return model;
}

std::string hugging_face_config(const ModelDescription& model, DType type,
                                const std::vector<std::filesystem::path>& side_files,
                                const std::vector<ModelType>& families) {
  const ModelConfig& config = model.config;
  const ModelType& family = find_family(families, config.type);
  require_own_form(family, families);
  const HuggingFaceForm& names = family.hugging_face;
  if (config.hidden % config.heads != 0) {
    refuse("Transformers needs the {} heads to divide the hidden size, {}.", config.heads,
           config.hidden);
  }
  const char* type_name = type == DType::f32   ? "float32"
                          : type == DType::f16 ? "float16"
                                               : "bfloat16";
  Json json = {{"model_type", names.model_type},
               {"architectures", Json::array({names.architecture})},
               {"dtype", type_name},
               {"torch_dtype", type_name}};
  write_tokens(model.tokens, json);
  write_tokenizer_class(side_files, json);
  write_keys(names.keys, config, json);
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
