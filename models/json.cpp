#include "models/json.h"

#include <limits>
#include <utility>

#include "models/fields.h"

namespace plait {

void read_field(const JsonField& json, bool& field) { field = json.flag(); }
void read_field(const JsonField& json, double& field) { field = json.number(); }
void read_field(const JsonField& json, std::string& field) { field = json.text(); }

void read_field(const JsonField& json, int& field) {
  field = static_cast<int>(json.count(std::numeric_limits<int>::max()));
}

void read_field(const JsonField& json, std::int64_t& field) {
  const Json& value = json.json();
  if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<std::int64_t>() < 0)) {
    json.refuse_as_not("a whole number");
  }
  field = value.get<std::int64_t>();
}

void read_field(const JsonField& json, Activation& field) {
  field = activation_named(json.text(), json.place());
}

void read_field(const JsonField& json, RotaryScaling& field) {
  const std::optional<RotaryScaling> scaling = rotary_scaling_named(json.text());
  if (!scaling) json.refuse_as_not("a kind of rotary scaling");
  field = *scaling;
}

void read_field(const JsonField& json, std::optional<int>& field) {
  std::int64_t wide = 0;
  read_field(json, wide);
  if (!std::in_range<int>(wide)) json.refuse_as_not("a token's id");
  field = static_cast<int>(wide);
}

Json fields_of(const ModelConfig& config) {
  Json json;
  for_each_field(config, [&]<class T>(const ModelField& field, const T& value) {
    if constexpr (std::is_enum_v<T>) {
      json[field.name] = name_of(value);
    } else if constexpr (std::is_same_v<T, std::optional<int>>) {
      json[field.name] = value ? Json(*value) : Json();
    } else {
      json[field.name] = value;
    }
  });
  return json;
}

std::vector<TokenId> token_ids(const JsonField& json) {
  std::vector<TokenId> ids;
  for (const JsonField& id : json.json().is_array() ? json.items() : std::vector{json}) {
    if (id && id.number() >= 0) read_field(id, ids.emplace_back());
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

}  // namespace plait
