#include "models/description.h"

#include <charconv>

#include "core/error.h"
#include "models/fields.h"
#include "models/json.h"

namespace plait {
namespace {

ParameterTypes read_half_types(const JsonField& narrow) {
  ParameterTypes types;
  for (const DType type : {DType::bf16, DType::f16}) {
    const JsonField names = narrow ? narrow[std::string(name_of(type))] : narrow;
    if (!names) continue;
    for (const JsonField& name : names.items()) types[name.text()] = type;
  }
  return types;
}

// Whole numbers of 64 bits are written as text, which no reader of JSON rounds.
std::uint64_t read_hex(const JsonField& json) {
  const std::string& text = json.text();
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc() || end != text.data() + text.size()) json.refuse_as_not("hexadecimal");
  return value;
}

Json json_of(const TrainedLora& lora) {
  const auto& [settings, base, added_ids, own_weights] = lora;
  Json json = {{"rank", settings.rank},
               {"alpha", settings.alpha_or_default()},
               {"dropout", settings.dropout},
               {"rank_stabilized", settings.rank_stabilized},
               {"base", base.source},
               {"base_qkv_groups", base.qkv_groups ? Json(*base.qkv_groups) : Json()},
               {"base_seed", fmt::format("{:x}", base.seed)},
               {"base_hash", fmt::format("{:016x}", base.hash.value())}};
  if (settings.quantize == Quantization::nf4) json["base_type"] = name_of(DType::nf4);
  if (!base.kept_layers.empty()) json["base_keep_layers"] = base.kept_layers;
  for (const auto& [table, ids] : added_ids) json["added_ids"][table] = {ids.begin, ids.end};
  for (const OwnWeight& weight : own_weights) json["is_trained"][weight.name] = weight.is_trained;
  return json;
}

std::optional<TrainedLora> read_lora(const JsonField& json) {
  if (!json) return std::nullopt;
  TrainedLora lora{{.alpha = json["alpha"].number(),
                    .dropout = json["dropout"].number(),
                    .rank_stabilized = json["rank_stabilized"].flag()},
                   {.source = json["base"].text(),
                    .seed = read_hex(json["base_seed"]),
                    .hash = read_hex(json["base_hash"])}};
  read_field(json["rank"], lora.settings.rank);
  if (json["base_qkv_groups"]) read_field(json["base_qkv_groups"], lora.base.qkv_groups);
  if (json["base_keep_layers"]) read_field(json["base_keep_layers"], lora.base.kept_layers);
  if (const JsonField type = json["base_type"]) {
    if (type.text() != name_of(DType::nf4)) type.refuse_as_not("nf4");
    lora.settings.quantize = Quantization::nf4;
  }
  if (json["added_ids"]) {
    for (const auto& [table, ids] : json["added_ids"].members())
      lora.added_ids[table] = ids.range();
  }
  if (json["is_trained"]) {
    for (const auto& [name, is_trained] : json["is_trained"].members()) {
      lora.own_weights.push_back({name, is_trained.flag()});
    }
  }
  if (lora.settings.rank < 1) json["rank"].refuse_as_not("at least 1");
  if (lora.settings.dropout < 0 || lora.settings.dropout >= 1)
    json["dropout"].refuse_as_not("at least 0 and below 1");
  return lora;
}

}  // namespace

std::string checkpoint_json(const ModelDescription& model) {
  Json json = fields_of(model.config);
  write_tokens(model.tokens, json);
  json["trained_eos_token_id"] = model.tokens.trained_ends;
  if (!model.replaced_module.empty()) json["replaced_module"] = model.replaced_module;
  for (const auto& [name, type] : model.half_types)
    json["narrow"][std::string(name_of(type))].push_back(name);
  if (model.lora) json["lora"] = json_of(*model.lora);
  return json_text(json);
}

ModelDescription parse_checkpoint_json(const std::string& text, const std::string& source,
                                       const std::vector<ModelType>& families) {
  const Json json = parse_json(text, source);
  const JsonField root(json, source, "model");
  const ModelType& family = find_family(families, root["type"].text(), root["type"].place());
  ModelConfig config{.options = family.defaults.options};
  for_each_field(config, [&](const ModelField& field, auto& member) {
    if (root[field.name] || !field.is(ModelField::defaulted)) read_field(root[field.name], member);
  });
  for (const auto& [name, value] : root.members()) {
    if (!name.starts_with(options_prefix) ||
        config.options.contains(name.substr(options_prefix.size()))) {
      continue;
    }
    refuse("{} is not an option of {} in this program. Use the program that trained the model.",
           value.place(), family.name);
  }
  const KeyNamer name_key = [&](std::string_view key) { return root[std::string(key)].place(); };
  SpecialTokens tokens = read_tokens(root);
  tokens.trained_ends = token_ids(root["trained_eos_token_id"]);
  // Old checkpoints lack it. Only the family says whether it applies, so `upgrade` cannot add it.
  const auto& keys = family.hugging_face.keys;
  if (!json.contains("padding_id") &&
      std::ranges::count(keys, "padding_id", &ConfigKey::field) > 0) {
    config.padding_id = tokens.padding;
  }
  const JsonField replaced = root["replaced_module"];
  return {.config = complete(config, family, name_key),
          .tokens = tokens,
          .replaced_module = replaced ? replaced.text() : "",
          .half_types = read_half_types(root["narrow"]),
          .lora = read_lora(root["lora"])};
}

}  // namespace plait
