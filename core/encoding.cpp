#include "core/encoding.h"

#include <cstdint>

#include <iconv.h>

#include "core/error.h"

namespace plait {

std::size_t Encoding::decode(std::string_view bytes, std::string& text) const {
  if (is_utf8()) {
    text += bytes;
    return bytes.size();
  }
  iconv_t converter = iconv_open("UTF-8", std::string(name).c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    refuse("This system cannot convert {}. Save the file as UTF-8.", name);
  }
  std::string converted(2 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = converted.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = converted.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.append(converted.data(), out);
  return bytes.size() - in_left;
}

Encoding encoding_of(std::string_view start) {
  using namespace std::string_view_literals;
  // UTF-32LE's mark starts with UTF-16LE's, and so comes first.
  constexpr Encoding marked[] = {{"UTF-32LE", "\xff\xfe\0\0"sv},
                                 {"UTF-32BE", "\0\0\xfe\xff"sv},
                                 {"UTF-16LE", "\xff\xfe"},
                                 {"UTF-16BE", "\xfe\xff"},
                                 {"UTF-8", utf8_byte_order_mark}};
  for (const Encoding& encoding : marked) {
    if (start.starts_with(encoding.byte_order_mark)) return encoding;
  }
  return {};
}

}  // namespace plait
