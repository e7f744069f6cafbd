#pragma once

// Values in a tokenizer's JSON files. Faults are thrown without a place, which the caller adds.

#include <string>
#include <string_view>

#include "core/error.h"
#include "data/json.h"

namespace plait::tokenizer_json {

// Null if there is no such member.
inline const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

inline bool flag(const Json& object, const char* key, bool otherwise = false) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_boolean()) refuse("\"{}\" must be true or false.", key);
  return value.is_null() ? otherwise : value.get<bool>();
}

inline std::string text(const Json& object, const char* key, std::string_view otherwise = "") {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_string()) refuse("\"{}\" must be a string.", key);
  return value.is_null() ? std::string(otherwise) : value.get<std::string>();
}

// Configs give a token as its text, or as an object with options.
inline std::string token_text(const Json& token) {
  return token.is_string() ? token.get<std::string>() : text(token, "content");
}

[[noreturn]] inline void refuse_feature(std::string_view kind, std::string_view name) {
  refuse(
      "the {} {:.200} is not supported. Plait reads byte-level and byte-fallback BPE; for another "
      "tokenizer, write the ids to a .bin token file with its own library.",
      kind, name);
}

}  // namespace plait::tokenizer_json
