#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/range.h"

namespace plait {

constexpr Index max_yaml_bytes = 1 << 20;

// A YAML value, with its aliases expanded and its merge keys (`<<`) applied.
struct Yaml {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string key;          // Its name in the map that holds it.
  std::string text;         // Of a scalar.
  std::vector<Yaml> items;  // Of a list or a map, in order.
  std::string place;        // Such as "run.yaml:12".
  bool is_quoted = false;   // Such a scalar is a string, whatever it looks like.
};

// Both refuse a syntax error, a key given twice, several documents, and text past the limits.
Yaml read_yaml(const std::filesystem::path& file);
// Every value's place is `place`, without a line.
Yaml parse_yaml(const std::string& text, const std::string& place);

// `text` as a scalar that any YAML reader takes for that very string.
std::string yaml_string(std::string_view text);

// `value` on one line. Scalars that look like numbers or booleans stay bare.
std::string yaml_line(const Yaml& value);

// `value` as one line of JSON, which is YAML too. Bare scalars may be numbers or booleans.
std::string json_line(const Yaml& value);

}  // namespace plait
