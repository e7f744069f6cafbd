#include "data/jinja/text.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/tokenizer/utf8.h"

namespace plait::jinja {
namespace {

bool is_in(char32_t code, std::initializer_list<utf8proc_category_t> categories) {
  return std::ranges::count(categories, utf8proc_category(code)) > 0;
}

bool is_cased(char32_t code) {
  return is_in(code, {UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LT}) ||
         utf8proc_tolower(code) != utf8proc_toupper(code);
}

bool is_case_ignorable(char32_t code) {
  return std::u32string_view(U"'.:\u00b7\u2018\u2019").find(code) != nowhere ||
         is_in(code, {UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME, UTF8PROC_CATEGORY_CF,
                      UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_SK});
}

bool goes_on_with_a_letter(std::string_view text) {
  while (!text.empty()) {
    const char32_t code = code_point(take_character(text));
    if (!is_case_ignorable(code)) return is_cased(code);
  }
  return false;
}

std::string lower(char32_t code, bool ends_word) {
  if (code == U'\u0130') return "i\u0307";
  return to_utf8(code == U'\u03a3' && ends_word ? U'\u03c2' : utf8proc_tolower(code));
}

// utf8proc maps one character to one. Those that become several, like the sharp s, also fold so.
std::string upper(char32_t code, bool is_title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const Index size =
      utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (size < 2 || is_in(code, {UTF8PROC_CATEGORY_LU})) {
    return to_utf8(is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  }
  if (is_title && folded[0] >= 0x80) refuse("capitalizing \"{}\" is not supported.", to_utf8(code));
  std::string out;
  for (Index i = 0; i < size; ++i) {
    out += to_utf8(is_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
  }
  return out;
}

bool is_stripped(std::string_view character, std::optional<std::string_view> characters) {
  Budget::spend(1);
  return characters ? find(*characters, character) != nowhere : is_space(code_point(character));
}

}  // namespace

std::string_view take_character(std::string_view& text) {
  Budget::spend(1);
  const std::string_view character = text.substr(0, first_character(text).size);
  text.remove_prefix(character.size());
  return character;
}

char32_t code_point(std::string_view character) {
  const auto lead = static_cast<unsigned char>(character[0]);
  char32_t code = character.size() == 1 ? lead : lead & (0x7f >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3f);
  return code;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

Index count_characters(std::string_view text) {
  Budget::scan(text);
  return std::ssize(text) - std::ranges::count_if(text, is_utf8_continuation);
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return code == 0x85 ||
         is_in(code, {UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZL, UTF8PROC_CATEGORY_ZP});
}

bool is_printable(char32_t code) {
  return code == ' ' ||
         (!is_space(code) && !is_in(code, {UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF,
                                           UTF8PROC_CATEGORY_CO, UTF8PROC_CATEGORY_CN}));
}

std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters) {
  std::string_view rest = text;
  while (!rest.empty() && is_stripped(take_character(rest), characters)) text = rest;
  return text;
}

std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty() && is_stripped(last_character(text), characters)) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return nowhere;
  if (part.empty()) return from;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t place = found ? found - text.data() : nowhere;
  Budget::scan(text.substr(from, found ? place - from + part.size() : nowhere));
  return place;
}

std::string to_case(std::string_view text, Case wanted) {
  std::string out;
  bool follows_letter = false;
  bool is_in_word = false;  // It follows a letter, perhaps with an accent or apostrophe between.
  while (!text.empty()) {
    const char32_t code = code_point(take_character(text));
    const bool is_title =
        wanted == Case::title ? !follows_letter : wanted == Case::capitalized && out.empty();
    append(out, is_title || wanted == Case::upper
                    ? upper(code, is_title)
                    : lower(code, code == U'\u03a3' && is_in_word && !goes_on_with_a_letter(text)));
    follows_letter = is_cased(code);
    if (!is_case_ignorable(code)) is_in_word = follows_letter;
  }
  return out;
}

}  // namespace plait::jinja
