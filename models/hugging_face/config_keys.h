#pragma once

// What reading and writing a config.json share. Like data/json.h, for .cpp files only.

#include <array>
#include <string>
#include <utility>

#include <fmt/format.h>

#include "data/json.h"
#include "plait/model_type.h"

namespace plait {

// {field, key}: Transformers' aliases for the sizes, which every family takes.
constexpr std::array<std::pair<const char*, const char*>, 6> size_aliases = {
    {{"layers", "num_hidden_layers"},
     {"hidden", "hidden_size"},
     {"heads", "num_attention_heads"},
     {"max_positions", "max_position_embeddings"},
     {"experts", "num_experts"},
     {"experts", "num_local_experts"}}};

// JSON text from a family's table.
inline Json parse_table_json(const std::string& text, const ConfigKey& key) {
  return parse_json(text, fmt::format("The model's value for the key {}", key.key));
}

}  // namespace plait
