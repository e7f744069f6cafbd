#include "data/tokenizer/spec_builder.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/tokenizer/json_values.h"

namespace plait {

namespace fs = std::filesystem;
using namespace tokenizer_json;

TokenizerSpec SpecBuilder::finish() {
  spec_.traits.fingerprint = hash_.value();
  return std::move(spec_);
}

std::string SpecBuilder::load(const fs::path& path) {
  file_.clear();
  std::string content = read_text(path, max_json_bytes);
  hash_.add_array(content);
  file_ = path;
  return content;
}

Json SpecBuilder::load_json(const fs::path& path) {
  const std::string content = load(path);
  file_.clear();
  Json value = parse_json(content, path.string());
  file_ = path;
  if (!value.is_object()) refuse("must hold a JSON object. Is it the right file?");
  return value;
}

Json SpecBuilder::load_optional(const fs::path& path) {
  return fs::exists(path) ? load_json(path) : Json();
}

TokenId SpecBuilder::read_id(const Json& id, std::string_view token) {
  if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= max_token_ids) {
    refuse("the token \"{:.80}\" has the id {:.40}, but ids are whole numbers below {}.", token,
           id.dump(), max_token_ids);
  }
  spec_.traits.vocabulary_size = std::max(spec_.traits.vocabulary_size, id.get<Index>() + 1);
  return id.get<TokenId>();
}

void SpecBuilder::add_token(const Json& token, const Json& id, bool overrules) {
  const std::string content = token_text(token);
  if (content.empty()) return;
  const auto [entry, is_new] = added_.try_emplace(content, spec_.added_tokens.size());
  if (!is_new && !overrules) return;
  if (is_new) {
    added_bytes_ += std::ssize(content);
    spec_.added_tokens.push_back({.text = content, .id = read_id(id, content)});
  }
  if (std::ssize(content) > max_added_token_bytes || added_bytes_ > max_total_added_token_bytes) {
    refuse("added tokens pass the limit of {} bytes each, or {} in all.", max_added_token_bytes,
           max_total_added_token_bytes);
  }
  AddedToken& added = spec_.added_tokens[entry->second];
  added.takes_space_before = flag(token, "lstrip");
  added.takes_space_after = flag(token, "rstrip");
  added.is_whole_word = flag(token, "single_word");
  added.is_special = flag(token, "special", token.is_string());
  added.is_normalized = flag(token, "normalized", !added.is_special);
}

std::optional<TokenId> SpecBuilder::id_of(std::string_view token) const {
  const auto added = std::ranges::find(spec_.added_tokens, token, &AddedToken::text);
  if (added != spec_.added_tokens.end()) return added->id;
  for (const auto& [known, id] : spec_.bpe.vocabulary) {
    if (known == token && !token.empty()) return id;
  }
  return std::nullopt;
}

}  // namespace plait
