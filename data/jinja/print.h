#pragma once

// Values as text, byte for byte as Python writes them.

#include <optional>
#include <string>

#include "data/jinja/value.h"

namespace plait::jinja {

// Appends Python's str() of a value.
void print(const Value& value, std::string& out);
// Python's str() of a value. A string is returned as it is, and stays markup if it was.
Value to_string(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace plait::jinja
