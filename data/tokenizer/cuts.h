#pragma once

// Where a text can be cut into parts that give the same ids apart, as far as its steps tell.

#include <string_view>

#include "data/tokenizer/spec.h"

namespace plait {

enum class Cuts { nowhere, between_words, where_no_merge_joins };

Cuts possible_cuts(const TokenizerSpec& spec);

// Matches two characters that no word has side by side, for Cuts::between_words.
constexpr std::string_view word_boundary = R"(\p{L}[^\p{L}\p{M}']|\p{N}\P{N}|\S )";

}  // namespace plait
