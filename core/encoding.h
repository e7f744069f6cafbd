#pragma once

// Text files that were saved as UTF-16 or UTF-32, or with a byte-order mark.

#include <cstddef>
#include <string>
#include <string_view>

namespace plait {

struct Encoding {
  std::string_view name = "UTF-8";
  std::string_view byte_order_mark = {};

  bool is_utf8() const { return name == "UTF-8"; }

  // Appends `bytes` to `text` as UTF-8, and returns how many of them that took. It stops before a
  // character that is invalid or cut short. UTF-8 itself is passed on unchecked.
  std::size_t decode(std::string_view bytes, std::string& text) const;
};

constexpr std::string_view utf8_byte_order_mark = "\xef\xbb\xbf";

// By the byte-order mark that a file starts with. Without one, it is UTF-8.
Encoding encoding_of(std::string_view start);

}  // namespace plait
