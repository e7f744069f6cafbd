#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/range.h"

namespace plait {

using TokenId = std::int32_t;

// Turns text into token ids and back. Threads may share one.
class Tokenizer {
 public:
  // What a model and a dataset need to know about a tokenizer.
  struct Traits {
    Index vocabulary_size = 0;           // one more than the largest id
    std::optional<TokenId> start_token;  // if it adds one to each record and prompt
    std::optional<TokenId> end_of_text;
    bool is_bytes = false;                 // each byte is its own id
    std::uint64_t fingerprint = 0;         // changes with anything that could change an id
    std::optional<TokenId> start_of_text;  // `start_token`, or one that it has but does not add
    std::optional<TokenId> mask_token;
    bool is_missing = false;  // It is a `missing_tokenizer`.
  };

  virtual ~Tokenizer() = default;

  const Traits& traits() const { return traits_; }

  // The ids of a text, without a start token. Only `bytes` accepts text that is not UTF-8.
  std::vector<TokenId> encode(std::string_view text) const;
  // The same, after the start token if this tokenizer adds one and the text does not begin with it.
  std::vector<TokenId> encode_prompt(std::string_view text) const;
  // The text of `ids`, special tokens included, as UTF-8 with U+FFFD for what cannot be decoded.
  std::string decode(std::span<const TokenId> ids) const;

  // Appends the ids of a text that goes on from another, and so gets no space in front.
  virtual void encode_continuation(std::string_view text, std::vector<TokenId>& ids) const = 0;
  // Appends the ids of one part of a text that was cut at places that `last_cut` gave.
  virtual void encode_part(std::string_view part, bool is_first,
                           std::vector<TokenId>& ids) const = 0;
  // The last place where a text that contains `window` can be cut without changing its ids,
  // whatever surrounds the window. 0 if there is none.
  virtual std::size_t last_cut(std::string_view window) const = 0;
  // The bytes that an id stands for, at the start of a text or later. None for an unknown id.
  virtual std::optional<std::string_view> spelling(TokenId id, bool is_first) const = 0;

 protected:
  explicit Tokenizer(Traits traits) : traits_(traits) {}

 private:
  Traits traits_;
};

// Decodes a text as its ids arrive. A character can span several tokens, so its first bytes are
// held back until it is whole. The pieces are valid UTF-8.
class StreamDecoder {
 public:
  // If the ids continue a prompt, the first keeps a leading space that would be dropped otherwise.
  explicit StreamDecoder(const Tokenizer& tokenizer, bool continues_prompt = false)
      : tokenizer_(&tokenizer), is_first_(!continues_prompt) {}

  // The text that `id` completes.
  std::string push(TokenId id);
  // U+FFFD if the text ends inside a character.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool is_first_;
  std::string pending_;
};

// 256 ids, one for each byte. Id 0 is end-of-text.
std::shared_ptr<const Tokenizer> byte_tokenizer();

// For a model that came without its tokenizer. It decodes as bytes, and refuses any text with
// `why`.
std::shared_ptr<const Tokenizer> missing_tokenizer(std::string why);

}  // namespace plait
