#pragma once

// Parsing JSON from outside, within limits. It is slow to compile: include it in .cpp files only.

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "core/range.h"

namespace plait {

using Json = nlohmann::json;

constexpr Index max_json_bytes = Index{128} << 20;
constexpr Index max_json_values = 4'000'000;
constexpr Index max_json_depth = 64;

// Parses one value. A byte-order mark is skipped, and Python's NaN and Infinity become null.
// Bad syntax, a repeated key or a text past the limits is refused as "source:line:column: ...",
// where the text starts at `first_line` and `first_column`.
Json parse_json(std::string_view text, std::string_view source, Index first_line = 1,
                Index first_column = 1);

// On one line unless `indent` is given. Bytes that are no UTF-8, as a path may have, become U+FFFD.
inline std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// With null for the NaN and Infinity that Python writes, although JSON has neither.
std::string with_null_for_non_finite(std::string_view text);

// Parses a file that was saved as UTF-8, UTF-16 or UTF-32.
Json read_json(const std::filesystem::path& path, Index max_bytes = max_json_bytes);

}  // namespace plait
