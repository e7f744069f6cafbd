#include "data/tokenizer/normalizer.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include <utf8proc.h>

#include "core/error.h"

namespace plait {
namespace {

// Removes the first character from a text, and returns its code.
int take_code(std::string_view& text) {
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  text.remove_prefix(std::max<Index>(1, utf8proc_iterate(bytes, text.size(), &code)));
  return code;
}

bool is_mark(int code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

// Only marks and the letters that make up a Hangul syllable join the character before them.
bool may_join_previous(int code) { return is_mark(code) || (code >= 0x1100 && code < 0x1200); }

// Sorting a run of marks takes time that is quadratic in its length.
void require_few_marks(std::string_view text) {
  for (Index marks = 0; !text.empty();) {
    marks = is_mark(take_code(text)) ? marks + 1 : 0;
    if (marks <= max_combining_marks) continue;
    refuse("the text has more combining marks in a row than the limit of {}.", max_combining_marks);
  }
}

std::string composed(std::string_view text) {
  // NFC changes nothing below U+0300, whose first byte this is.
  constexpr unsigned char first_affected = 0xcc;
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < first_affected; })) {
    return std::string(text);
  }
  require_few_marks(text);
  utf8proc_uint8_t* bytes = nullptr;
  const Index size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), text.size(), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) refuse("the text cannot be normalized: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

std::string replaced(std::string_view text, std::string_view old_part, std::string_view new_part) {
  std::string out;
  for (std::size_t at = 0; (at = text.find(old_part)) != std::string_view::npos;) {
    out.append(text.substr(0, at)).append(new_part);
    text.remove_prefix(at + old_part.size());
  }
  return out.append(text);
}

std::string normalize(std::span<const Normalizer> normalizers, std::string_view text) {
  std::string out(text);
  for (const auto& [from, to] : normalizers) {
    out = from.empty() ? composed(out) : replaced(out, from, to);
    // Each may multiply the length, and together they could fill any memory.
    if (std::ssize(out) <= max_replacement_bytes * std::ssize(text)) continue;
    refuse("the normalizer makes the text more than {} times as long.", max_replacement_bytes);
  }
  return out;
}

bool leaves_alone(std::span<const Normalizer> normalizers, std::string_view characters) {
  for (const Normalizer& normalizer : normalizers) {
    if (normalizer.from.empty() && composed(characters) != characters) return false;
    for (std::string_view rest = characters; !rest.empty();) {
      const std::string_view before = rest;
      const int code = take_code(rest);
      const std::string_view character = before.substr(0, before.size() - rest.size());
      if (normalizer.from.empty() ? may_join_previous(code)
                                  : normalizer.from.find(character) != std::string::npos) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace plait
