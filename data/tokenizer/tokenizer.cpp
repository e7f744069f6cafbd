#include "data/tokenizer/tokenizer.h"

#include <numeric>
#include <utility>

#include "core/error.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

constexpr std::string_view replacement_character = "\xef\xbf\xbd";

class ByteTokenizer final : public Tokenizer {
 public:
  explicit ByteTokenizer(std::string why_missing = "")
      : Tokenizer({.vocabulary_size = 256,
                   .end_of_text = 0,
                   .is_bytes = true,
                   .fingerprint = why_missing.empty() ? 0U : 1U,
                   .is_missing = !why_missing.empty()}),
        why_missing_(std::move(why_missing)) {
    std::iota(bytes_.begin(), bytes_.end(), 0);
  }

  void encode_continuation(std::string_view text, std::vector<TokenId>& ids) const override {
    if (traits().is_missing && !text.empty()) refuse("{}", why_missing_);
    for (const char byte : text) ids.push_back(static_cast<unsigned char>(byte));
  }

  void encode_part(std::string_view part, bool /*is_first*/,
                   std::vector<TokenId>& ids) const override {
    encode_continuation(part, ids);
  }

  std::size_t last_cut(std::string_view window) const override { return window.size(); }

  std::optional<std::string_view> spelling(TokenId id, bool /*is_first*/) const override {
    if (id < 0 || id >= std::ssize(bytes_)) return std::nullopt;
    return std::string_view(bytes_).substr(id, 1);
  }

 private:
  std::string why_missing_;
  std::string bytes_ = std::string(256, '\0');
};

}  // namespace

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size() && !traits_.is_bytes) {
    refuse("The text is not UTF-8 at byte {}. Convert it to UTF-8.", valid);
  }
  std::vector<TokenId> ids;
  encode_part(text, /*is_first=*/true, ids);
  return ids;
}

std::vector<TokenId> Tokenizer::encode_prompt(std::string_view text) const {
  std::vector<TokenId> ids = encode(text);
  const std::optional<TokenId> start = traits_.start_token;
  if (start && (ids.empty() || ids.front() != start)) ids.insert(ids.begin(), *start);
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  StreamDecoder decoder(*this);
  std::string text;
  for (const TokenId id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

std::string StreamDecoder::push(TokenId id) {
  pending_ +=
      tokenizer_->spelling(id, std::exchange(is_first_, false)).value_or(replacement_character);
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const auto [kind, size] = first_character(rest);
    if (kind == Utf8Character::Kind::cut_short) break;
    text += kind == Utf8Character::Kind::valid ? rest.substr(0, size) : replacement_character;
    rest.remove_prefix(size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string StreamDecoder::finish() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : replacement_character);
}

std::shared_ptr<const Tokenizer> byte_tokenizer() { return std::make_shared<ByteTokenizer>(); }

std::shared_ptr<const Tokenizer> missing_tokenizer(std::string why) {
  return std::make_shared<ByteTokenizer>(std::move(why));
}

}  // namespace plait
