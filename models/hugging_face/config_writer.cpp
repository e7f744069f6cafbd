// Writing config.json: afresh from a family's table of keys, or as a patch to the source's.

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"
#include "models/hugging_face/config_keys.h"
#include "models/json.h"
#include "models/side_files.h"

namespace plait {
namespace {

void require_own_form(const ModelType& family, const std::vector<ModelType>& families) {
  const ModelType* owner =
      family_stored_as(families, family.hugging_face.model_type, family.hugging_face.architecture);
  if (owner == nullptr) {
    refuse(
        "The model's type is '{}', which has no Hugging Face form. To export it, give its "
        "ModelType a `hugging_face`.",
        family.name);
  }
  if (owner->name != family.name) {
    refuse(
        "This model is a {0}, but Transformers would read it as a plain {1}. It cannot be "
        "exported, unless its `hugging_face` gets an architecture and names of its own.",
        family.name, owner->name);
  }
}

// Phi-3 has the original length at the top of the file. Transformers 4 then takes its longrope only
// with exactly the keys type, short_factor and long_factor.
void shorten_longrope(Json& json) {
  const char* const length = "original_max_position_embeddings";
  if (!json.contains(length) || !json.value("rope_scaling", Json()).contains("short_factor"))
    return;
  Json& scaling = json["rope_scaling"];
  scaling["type"] = scaling["rope_type"];
  scaling.erase("rope_type");
  scaling.erase(length);
}

// Every key of the family's table, and the special tokens.
Json all_keys(const ModelDescription& model, const HuggingFaceForm& form) {
  Json json;
  write_tokens(model.tokens, json);
  const Json fields = fields_of(model.config);
  for (const ConfigKey& key : form.keys) {
    if (key.write) {
      const std::string text = key.write(model.config);
      if (!text.empty()) json[key.key] = parse_table_json(text, key);
    } else if (!key.field.empty()) {
      // A null leaves the tokenizer's padding token named.
      if (!fields.at(key.field).is_null()) json[key.key] = fields.at(key.field);
    } else if (!key.only.empty()) {
      json[key.key] = parse_table_json(key.only, key);
    }
  }
  shorten_longrope(json);
  return json;
}

const char* torch_name(DType type) {
  return type == DType::f32 ? "float32" : type == DType::f16 ? "float16" : "bfloat16";
}

// Version 4 calls it torch_dtype. A multimodal model has one for each of its parts too.
void change_type(Json& json, DType type) {
  for (const auto& [key, value] : json.items()) {
    if ((key == "dtype" || key == "torch_dtype") && value.is_string()) value = torch_name(type);
    if (key == "text_config" && value.is_object()) change_type(value, type);
  }
}

bool is_rotary(const ConfigKey& key) {
  return key.field.ends_with("rope_theta") || key.field == "rope_factor" ||
         key.field == "rotary_dim";
}

// The source's config.json, while it is changed into the model's.
class Patch {
 public:
  Patch(Json source, bool is_multimodal, const HuggingFaceForm& form, Json before, Json after)
      : file_(std::move(source)),
        is_multimodal_(is_multimodal),
        form_(form),
        before_(std::move(before)),
        after_(std::move(after)) {}

  Json& file() { return file_; }

  void write_changed_keys(const ModelConfig& config) {
    for (const auto& [key, value] : after_.items()) {
      if (has_changed(key)) write(key);
    }
    const auto is_changed = [&](const ConfigKey& key) {
      return is_rotary(key) && has_changed(key.key);
    };
    if (std::ranges::none_of(form_.keys, is_changed)) return;
    if (text_model().value("rope_scaling", Json()).contains("rope_theta")) {
      text_model()["rope_scaling"]["rope_theta"] = config.rotary.theta;
    }
    if (!text_model().value("rope_parameters", Json()).is_object()) return;
    write_rope_parameters(config);
    // Version 4 reads only these, and version 5 lets them overrule its own.
    write_rotary_keys();
  }

  // A source may spell out each block's kind where the family's table has no need to. Transformers
  // still reads those lists.
  void write_kinds_of_blocks(const ModelConfig& config) {
    for (const auto& [key, local, global] :
         {std::tuple{"layer_types", "sliding_attention", "full_attention"},
          {"attention_layers", "local", "global"}}) {
      if (!text_model().value(key, Json()).is_array()) continue;
      std::vector<std::string> kinds(config.layers, global);
      for (const int layer : config.local_layers) kinds[layer] = local;
      text_model()[key] = kinds;
    }
  }

  void write_rotary_keys() {
    for (const ConfigKey& key : form_.keys) {
      if (is_rotary(key) && !after_.value(key.key, Json()).is_null()) write(key.key);
    }
  }

  void write_all_keys() {
    text_model().erase("rope_parameters");
    for (const ConfigKey& key : form_.keys) {
      if (after_.contains(key.key)) write(key.key);
      if (!after_.contains(key.key) && before_.contains(key.key)) text_model().erase(key.key);
    }
  }

 private:
  Json& text_model() {
    if (!is_multimodal_) return file_;
    Json& text = file_["text_config"];
    return text = text.is_null() ? Json::object() : text;
  }

  bool has_changed(const std::string& key) const {
    return before_.value(key, Json()) != after_.value(key, Json());
  }

  // Also under its other names, and at the top of a multimodal file, where those stand.
  void write(const std::string& key) {
    const Json& value = after_.at(key);
    text_model()[key] = value;
    if (file_.contains(key)) file_[key] = value;
    const auto entry = std::ranges::find(form_.keys, key, &ConfigKey::key);
    for (const auto& [field, alias] : size_aliases) {
      if (entry == form_.keys.end() || entry->field != field) continue;
      if (text_model().contains(alias)) text_model()[alias] = value;
    }
  }

  // Version 5's object. Where it has one for each kind of block, the scaling is the global ones'.
  void write_rope_parameters(const ModelConfig& config) {
    Json& all = text_model()["rope_parameters"];
    Json& rope = all.contains("full_attention") ? all["full_attention"] : all;
    if (has_changed("rope_scaling")) {
      Json scaling = after_.at("rope_scaling");
      scaling.emplace("rope_type", scaling.is_null() ? "default" : name_of(config.rotary.scaling));
      if (rope.contains("partial_rotary_factor")) {
        scaling["partial_rotary_factor"] = rope["partial_rotary_factor"];
      }
      rope = std::move(scaling);
    }
    rope["rope_theta"] = config.rotary.theta;
  }

  Json file_;
  bool is_multimodal_;
  const HuggingFaceForm& form_;
  Json before_;  // These two are `all_keys`.
  Json after_;
};

std::optional<ModelDifference> what_is_lost(const Json& json, const ModelConfig& config,
                                            const std::vector<ModelType>& families) {
  return first_difference(
      config,
      parse_hugging_face_config(json.dump(), std::string(model_config_name), families).config);
}

Json patched(const std::string& source, const ModelDescription& model, const HuggingFaceForm& form,
             const std::vector<ModelType>& families) {
  const std::string name(model_config_name);
  const ModelDescription before = parse_hugging_face_config(source, name, families);
  Patch patch(parse_json(source, name), before.is_multimodal, form, all_keys(before, form),
              all_keys(model, form));
  const auto is_true = [&] {
    try {
      return !what_is_lost(patch.file(), model.config, families);
    } catch (const InputError&) {
      return false;
    }
  };
  if (model.config.layers != before.config.layers ||
      model.config.local_layers != before.config.local_layers) {
    patch.write_kinds_of_blocks(model.config);
  }
  // A key that the source leaves out may follow from one that has changed, as YaRN's original
  // length does from the length. Then more has to be spelt out.
  patch.write_changed_keys(model.config);
  if (!is_true()) patch.write_rotary_keys();
  if (!is_true()) patch.write_all_keys();
  return std::move(patch.file());
}

}  // namespace

std::string hugging_face_config(const ModelDescription& model, std::optional<DType> type,
                                const std::string& source, const std::vector<ModelType>& families) {
  const ModelConfig& config = model.config;
  const ModelType& family = find_family(families, config.type);
  require_own_form(family, families);
  const HuggingFaceForm& form = family.hugging_face;
  // Transformers checks it for these, although they have a head_dim.
  const std::string& stored_as = form.model_type;
  if ((stored_as == "llama" || stored_as == "gemma2" || stored_as == "gemma3_text") &&
      config.hidden % config.heads != 0) {
    refuse("Transformers needs the {} heads to divide the hidden size, {}.", config.heads,
           config.hidden);
  }
  Json json;
  if (source.empty()) {
    json = all_keys(model, form);
    json["model_type"] = form.model_type;
    json["architectures"] = Json::array({form.architecture});
    json["dtype"] = json["torch_dtype"] = torch_name(DType::f32);
  } else {
    json = patched(source, model, form, families);
  }
  if (type) change_type(json, *type);
  json.erase("quantization_config");
  if (const auto lost = what_is_lost(json, config, families)) {
    refuse("This model's {} is {}, but Transformers' {} can only have {}. It cannot be exported.",
           lost->field, lost->first, form.architecture, lost->second);
  }
  const bool is_unchanged = !source.empty() && json == parse_json(source, model_config_name);
  return is_unchanged ? source : json_text(json, 2) + '\n';
}

}  // namespace plait
