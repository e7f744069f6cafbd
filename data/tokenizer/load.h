#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/reporter.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

constexpr std::string_view chat_template_name = "chat_template.jinja";

// The files of a Hugging Face folder that belong to its tokenizer. A folder has only some of them.
constexpr std::array<std::string_view, 8> tokenizer_file_names = {
    "tokenizer.json",        "vocab.json",        "merges.txt",
    "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json",
    chat_template_name,      "tokenizer.model"};

// Whether the folder has tokenizer.json, or vocab.json with merges.txt.
bool has_tokenizer(const std::filesystem::path& folder);

// `source` is `bytes`, a folder, a tokenizer.json or a hub name.
// A feature that is not supported is refused by name.
std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& source,
                                                const Reporter& reporter = {});

}  // namespace plait
