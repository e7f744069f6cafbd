#pragma once

// A BPE tokenizer as plain data. A text goes through it in this order: added tokens are taken out,
// the rest is normalized, pre-tokenizers split it into words, and each word's symbols are merged.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace plait {

constexpr Index max_token_ids = Index{1} << 20;
constexpr Index max_added_token_bytes = 1024;
constexpr Index max_total_added_token_bytes = Index{1} << 20;
constexpr Index max_pre_tokenizers = 16;
constexpr Index max_normalizers = 8;
constexpr Index max_replacement_bytes = 16;
constexpr Index max_combining_marks = 1024;  // in a row, where NFC has to sort them

// U+2581, which SentencePiece writes for a space. To "mark" spaces is to put it in their place.
constexpr std::string_view metaspace = "\xe2\x96\x81";

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Combining marks count as letters.
constexpr std::string_view qwen3_5_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view each_digit_pattern = R"(\p{N})";
constexpr std::string_view digit_run_pattern = R"(\p{N}+)";
constexpr std::string_view marked_word_pattern = R"(\x{2581}[^\x{2581}]*)";

// A token that is found in the text as it stands, and is never split.
struct AddedToken {
  std::string text;
  TokenId id = 0;
  bool takes_space_before = false;
  bool takes_space_after = false;
  bool is_whole_word = false;
  bool is_normalized = false;  // found after the others, in the normalized text
  bool is_special = false;
};

// A step of the normalizer: it replaces each `from` by `to`, or without one composes to NFC.
struct Normalizer {
  std::string from;
  std::string to;
};

// One stage of tokenizer.json's `pre_tokenizer`. It marks a piece's spaces, puts a space in front,
// and splits at a pattern's matches, in that order.
struct PreTokenizer {
  enum class Prefix { never, at_text_start, always };
  // What becomes of a match. What lies between matches is a piece.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  bool marks_spaces = false;
  Prefix prefix = Prefix::never;  // a space or its mark, for a piece that starts without one
  std::string pattern;            // may be empty
  Behavior behavior = Behavior::isolated;
  bool inverts = false;                  // the matches and what lies between them change roles
  bool splits_at_one_character = false;  // which is all that the pattern matches
};

struct BpeSpec {
  bool is_byte_level = false;  // symbols are bytes, spelled in GPT-2's alphabet; else characters
  std::vector<std::pair<std::string, TokenId>> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // earlier ones first
  std::optional<std::string> unknown_token;
  bool fuses_unknowns = false;
  bool has_byte_fallback = false;
  bool prefers_whole_words = false;  // a word in the vocabulary is taken without merging
};

struct TokenizerSpec {
  std::vector<AddedToken> added_tokens;
  bool splits_special_tokens = false;   // in a text, they are ordinary characters
  std::vector<Normalizer> normalizers;  // Before spaces are marked.
  bool normalizer_prepends_mark = false;
  bool normalizer_marks_spaces = false;
  std::vector<PreTokenizer> pre_tokenizers;
  BpeSpec bpe;
  Tokenizer::Traits traits;
};

// Refuses a spec that contradicts itself. All ids must be below the traits' vocabulary size.
std::shared_ptr<const Tokenizer> make_tokenizer(const TokenizerSpec& spec);

// Where a text can be cut into parts that give the same ids apart, as far as the pre-tokenizers
// tell. Threads then tokenize a file of any size part by part.
enum class Cuts {
  nowhere,               // An unknown pattern, whose matches may reach any distance.
  between_words,         // A known pattern of words, such as GPT-2's.
  where_no_merge_joins,  // No such pattern: between symbols that meet in no merge.
};

Cuts possible_cuts(const TokenizerSpec& spec);

// Matches two characters that no word has side by side, for Cuts::between_words.
constexpr std::string_view word_boundary = R"(\p{L}[^\p{L}\p{M}']|\p{N}\P{N}|\S )";

}  // namespace plait
