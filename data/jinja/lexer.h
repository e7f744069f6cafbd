#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait::jinja {

struct Token {
  enum class Type { text, name, symbol, string, integer, real, end };

  Type type;
  std::string text;  // A string's has no quotes or escapes. The marks around tags are symbols.
  int line;
};

// Splits a template into tokens, the last of which is an `end`. Comments are dropped, and white
// space is trimmed as by Jinja's trim_blocks and lstrip_blocks. `name` starts each message.
std::vector<Token> tokenize(std::string_view source, std::string_view name);

}  // namespace plait::jinja
