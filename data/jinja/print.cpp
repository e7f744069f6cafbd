#include "data/jinja/print.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

std::string number_text(const Value& number) {
  if (number.digits()) return *number.digits();
  if (number.is_whole()) return std::to_string(number.integer());
  if (std::isnan(number.real())) return "nan";
  const std::string text = fmt::format("{}", number.real());
  return text.find_first_of(".en") == nowhere ? text + ".0" : text;
}

// The letter that follows the backslash, if the character is one of `escaped`.
std::optional<char> escape_letter(char32_t code, std::u32string_view escaped) {
  if (escaped.find(code) == nowhere) return std::nullopt;
  const std::size_t place = std::u32string_view(U"\n\r\t\b\f").find(code);
  return place == nowhere ? static_cast<char>(code) : "nrtbf"[place];
}

void print_quoted(std::string_view text, std::string& out) {
  const bool is_double = find(text, "'") != nowhere && find(text, "\"") == nowhere;
  append(out, is_double ? "\"" : "'");
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const std::uint32_t code = code_point(character);
    if (const auto letter = escape_letter(code, is_double ? U"\n\r\t\\" : U"\n\r\t\\'")) {
      append(out, std::string{'\\', *letter});
    } else if (is_printable(code)) {
      append(out, character);
    } else {
      append(out, code < 0x100     ? fmt::format("\\x{:02x}", code)
                  : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                                   : fmt::format("\\U{:08x}", code));
    }
  }
  append(out, is_double ? "\"" : "'");
}

void print_repr(const Value& value, std::string& out) {
  std::string_view separator;
  switch (value.kind()) {
    case Kind::undefined: return append(out, "Undefined");
    case Kind::none: return append(out, "None");
    case Kind::boolean: return append(out, value.is_true() ? "True" : "False");
    case Kind::integer:
    case Kind::real: return append(out, number_text(value));
    case Kind::string:
      if (value.is_markup()) append(out, "Markup(");
      print_quoted(value.text(), out);
      return append(out, value.is_markup() ? ")" : "");
    case Kind::dict:
      append(out, "{");
      for (const auto& [key, item] : value.dict().entries()) {
        append(out, std::exchange(separator, ", "));
        print_repr(key, out);
        append(out, ": ");
        print_repr(item, out);
      }
      return append(out, "}");
    case Kind::list:
    case Kind::tuple:
      append(out, value.is(Kind::list) ? "[" : "(");
      for (const Value& item : value.items()) {
        append(out, std::exchange(separator, ", "));
        print_repr(item, out);
      }
      return append(out, value.is(Kind::list) ? "]" : value.length() == 1 ? ",)" : ")");
    default: refuse("printing {} is not supported.", value.describe());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, std::string& out) : style_(style), out_(out) {}

  void write(const Value& value, int level) {
    if (value.is(Kind::string)) return write_string(value.text());
    if (value.is(Kind::dict)) return write_dict(value.dict(), level);
    if (!value.is(Kind::list) && !value.is(Kind::tuple)) return append(out_, scalar_text(value));
    write_all("[", value.items(), "]", level, [&](const Value& item) { write(item, level + 1); });
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.refuse_as("something that JSON can hold");
    const std::string text = number_text(value);
    return text == "nan" ? "NaN" : text == "inf" ? "Infinity" : text == "-inf" ? "-Infinity" : text;
  }

  void write_string(std::string_view text) {
    const auto is_escaped = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (style_.is_ascii && byte > '~');
    };
    Budget::scan(text);
    append(out_, "\"");
    while (true) {
      const std::size_t plain = std::ranges::find_if(text, is_escaped) - text.begin();
      append(out_, text.substr(0, plain));
      text.remove_prefix(plain);
      if (text.empty()) return append(out_, "\"");
      const std::uint32_t code = code_point(take_character(text));
      const std::optional<char> letter = escape_letter(code, U"\n\r\t\b\f\\\"");
      append(out_, letter           ? std::string{'\\', *letter}
                   : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                                    : fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (code >> 10),
                                                  0xdc00 + (code & 0x3ff)));
    }
  }

  void write_dict(const Dict& dict, int level) {
    std::vector<Dict::Entry> sorted;
    if (style_.sorts_keys) {
      sorted = dict.entries();
      std::ranges::stable_sort(sorted, less, &Dict::Entry::first);
    }
    write_all("{", style_.sorts_keys ? sorted : dict.entries(), "}", level, [&](const auto& entry) {
      write_string(entry.first.is(Kind::string) ? entry.first.text() : scalar_text(entry.first));
      append(out_, style_.key_separator);
      write(entry.second, level + 1);
    });
  }

  template <class Parts, class Write>
  void write_all(const char* open, const Parts& parts, const char* close, int level,
                 const Write& write_part) {
    append(out_, open);
    for (const auto& part : parts) {
      if (&part != parts.data()) append(out_, style_.item_separator);
      start_line(level + 1);
      write_part(part);
    }
    if (!parts.empty()) start_line(level);
    append(out_, close);
  }

  void start_line(int level) {
    if (!style_.indent) return;
    append(out_, "\n");
    for (int i = 0; i < level; ++i) append(out_, *style_.indent);
  }

  const JsonStyle& style_;
  std::string& out_;
};

}  // namespace

void print(const Value& value, std::string& out) {
  if (value.is(Kind::string)) return append(out, value.text());
  if (!value.is(Kind::undefined)) print_repr(value, out);
}

Value to_string(const Value& value) {
  if (value.is(Kind::string)) return value;
  std::string text;
  print(value, text);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string text;
  JsonWriter(style, text).write(value, 0);
  return text;
}

}  // namespace plait::jinja
