#pragma once

// Typed access to JSON that came from a file. Like data/json.h, for .cpp files only.

#include <string>
#include <utility>
#include <vector>

#include "data/json.h"

namespace plait {

// A value that knows its place. Asking it for what it is not refuses: "a.json: b.c is ...".
class JsonField {
 public:
  // `value` must outlive the field and all that is taken from it.
  JsonField(const Json& value, std::string file, std::string key = "")
      : value_(&value), file_(std::move(file)), key_(std::move(key)) {}

  const Json& json() const { return *value_; }
  // "a.json: b.c", to start a message with.
  std::string place() const;
  // False for null, and for a missing member.
  explicit operator bool() const { return !value_->is_null(); }

  JsonField operator[](const std::string& key) const;
  std::vector<std::pair<std::string, JsonField>> members() const;
  std::vector<JsonField> items() const;

  bool flag() const;
  const std::string& text() const;
  double number() const;
  // A whole number from 0 to `limit`.
  Index count(Index limit = Index{1} << 60) const;
  std::vector<Index> counts(Index max_items) const;
  // [begin, end].
  Range range() const;

  [[noreturn]] void refuse_as_not(std::string_view expected) const;

 private:
  const Json* value_;
  std::string file_;
  std::string key_;
};

}  // namespace plait
