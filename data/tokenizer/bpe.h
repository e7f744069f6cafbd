#pragma once

#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/integer_map.h"
#include "data/tokenizer/spec.h"

namespace plait {

// Byte-pair encoding: a word starts as its symbols, and the adjacent pair with the earliest merge
// is joined until no pair has one. Threads may share one.
class Bpe {
 public:
  // Working memory, which one thread reuses from word to word.
  struct Scratch {
    struct Symbol {
      TokenId id;
      int previous;
      int next;
    };
    std::vector<Symbol> symbols;
    std::vector<std::uint64_t> queue;  // a heap of each pair's rank and place
  };

  Bpe(const BpeSpec& spec, Index vocabulary_size);

  // The bytes of the token, which are empty if no token has that id.
  const std::string& text_of(TokenId id) const { return texts_[id]; }

  void encode_word(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const;
  // The same ids, much faster if the text is longer than a word.
  void encode_long(std::string_view text, Scratch& scratch, std::vector<TokenId>& ids) const;
  // Whether the end of one text and the start of the next never end up in one token.
  bool never_joins(std::string_view left, std::string_view right) const;

 private:
  struct Merge {
    int rank;
    TokenId result;
  };
  enum class Reachable : std::uint8_t { not_known, yes, no };
  static constexpr TokenId none = -1;

  void add_merges(const BpeSpec& spec);
  TokenId find(std::string_view text) const;
  TokenId symbol_id(std::string_view symbol) const;
  std::string_view first_symbol(std::string_view text) const;
  std::string_view last_symbol(std::string_view text) const;
  bool never_joins(TokenId left, TokenId right) const;
  void split_into_symbols(std::string_view word, Scratch& scratch) const;
  void merge_symbols(Scratch& scratch) const;

  bool is_byte_level_;
  bool fuses_unknowns_;
  bool prefers_whole_words_;
  TokenId unknown_ = none;
  std::vector<std::string> texts_;
  IntegerMap<TokenId> ids_by_hash_;
  IntegerMap<Merge> merges_;
  IntegerMap<bool> joints_;  // the pairs of symbols that meet in some merge
  std::array<TokenId, 256> byte_ids_{};
  std::array<TokenId, 256> fallback_ids_{};
  // Whether merging a token's own text gives that token. Most words are such tokens, and need no
  // merging once this is known.
  mutable std::vector<std::atomic<Reachable>> reachable_;
};

}  // namespace plait
