#pragma once

// Reading a tokenizer's files into a spec.

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "data/hasher.h"
#include "data/json.h"
#include "data/tokenizer/spec.h"

namespace plait {

// What the readers of the files share. Faults are thrown without a place: file() gives it.
class SpecBuilder {
 public:
  TokenizerSpec& spec() { return spec_; }
  TokenizerSpec finish();

  // Empty while faults name their own place.
  const std::filesystem::path& file() const { return file_; }
  void blame(const std::filesystem::path& file) { file_ = file; }

  // Each of these goes into the fingerprint, and a file is blamed for the faults that follow.
  std::string load(const std::filesystem::path& path);
  Json load_json(const std::filesystem::path& path);
  Json load_optional(const std::filesystem::path& path);
  void add_to_fingerprint(const std::string& text) { hash_.add_array(text); }

  // The vocabulary grows to have room for it.
  TokenId read_id(const Json& id, std::string_view token);
  // A token that is already there keeps its id, and its options unless these overrule them.
  void add_token(const Json& token, const Json& id, bool overrules = false);
  bool has_added(const std::string& token) const { return added_.contains(token); }
  std::optional<TokenId> id_of(std::string_view token) const;

 private:
  std::filesystem::path file_;
  TokenizerSpec spec_;
  Hasher hash_;
  std::map<std::string, std::size_t> added_;  // Their places in the spec.
  Index added_bytes_ = 0;
};

void read_tokenizer_json(const std::filesystem::path& path, SpecBuilder& builder);
// The older form: vocab.json and merges.txt.
void read_vocabulary_and_merges(const std::filesystem::path& folder, SpecBuilder& builder);

// With `obeys`, the folder's configs overrule its tokenizer.json, as in Transformers 5. Otherwise
// they only add tokens and name the special ones.
void read_configs(const std::filesystem::path& folder, bool is_vocab_json, bool obeys,
                  SpecBuilder& builder);

}  // namespace plait
