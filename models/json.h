#pragma once

// The JSON that checkpoints and config.json have in common. Like data/json.h, for .cpp files only.

#include <cstdint>
#include <string>
#include <vector>

#include "data/json_fields.h"
#include "models/description.h"

namespace plait {

// One for each type that a field of ModelConfig can have.
void read_field(const JsonField& json, bool& field);
void read_field(const JsonField& json, int& field);
void read_field(const JsonField& json, std::int64_t& field);
void read_field(const JsonField& json, double& field);
void read_field(const JsonField& json, std::string& field);
void read_field(const JsonField& json, Activation& field);
void read_field(const JsonField& json, RotaryScaling& field);
void read_field(const JsonField& json, std::optional<int>& field);

template <class T>
void read_field(const JsonField& json, std::vector<T>& field) {
  field.clear();
  for (const JsonField& item : json.items()) read_field(item, field.emplace_back());
}

// An object with every field under its name.
Json fields_of(const ModelConfig& config);

// One id or a list. Some configs say -1 for none.
std::vector<TokenId> token_ids(const JsonField& json);
SpecialTokens read_tokens(const JsonField& json);
void write_tokens(const SpecialTokens& tokens, Json& json);

}  // namespace plait
