#pragma once

// Transformers 5 does not always run tokenizer.json as it is written. The class that
// tokenizer_config.json names may keep only the vocabulary and the merges, and bring its own steps.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/spec.h"

namespace plait {

// The class that Transformers takes for the folder, without "Fast". Empty if it is the generic
// one. It depends on the model's config.json too.
std::string tokenizer_class_in(const std::filesystem::path& folder);

// The text of the folder's tokenizer_config.json, changed if need be so that it means the same
// class without that config.json.
std::string standalone_tokenizer_config(const std::filesystem::path& folder);

// Gives the spec the class's steps. Changes nothing for a class that has none, or one that is made
// for another kind of vocabulary. The options are keys of tokenizer_config.json: with `legacy`,
// a space follows each added token.
void apply_tokenizer_class(std::string_view name, std::optional<bool> add_prefix_space, bool legacy,
                           TokenizerSpec& spec);

struct DefaultToken {
  const char* key;  // Of tokenizer_config.json.
  const char* text;
};

// The special tokens that a class has where the configs name none.
std::vector<DefaultToken> default_special_tokens(std::string_view name);

}  // namespace plait
