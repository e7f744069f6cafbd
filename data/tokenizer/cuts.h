#pragma once

// Where a text can be cut into parts that give the same ids apart, as far as the pre-tokenizers
// tell. Threads then tokenize a file of any size part by part.

#include <string_view>

#include "data/tokenizer/spec.h"

namespace plait {

enum class Cuts {
  nowhere,               // An unknown pattern, whose matches may reach any distance.
  between_words,         // A known pattern of words, such as GPT-2's.
  where_no_merge_joins,  // No such pattern: between symbols that meet in no merge.
};

Cuts possible_cuts(const TokenizerSpec& spec);

// Matches two characters that no word has side by side, for Cuts::between_words.
constexpr std::string_view word_boundary = R"(\p{L}[^\p{L}\p{M}']|\p{N}\P{N}|\S )";

}  // namespace plait
