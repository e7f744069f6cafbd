#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/syntax.h"
#include "data/jinja/text.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait::jinja {
namespace {

using Type = Token::Type;

constexpr std::size_t max_name_bytes = 128;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_'; }

// Jinja writes every line end as LF, and drops the last.
std::string with_plain_line_ends(std::string_view source) {
  std::string out;
  while (!source.empty()) out.append(take_line(source)).append(source.empty() ? "" : "\n");
  return out;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name)
      : source_(with_plain_line_ends(source)), rest_(source_), name_(name) {}

  std::vector<Token> run() {
    if (const std::size_t valid = valid_utf8_size(rest_); valid < rest_.size()) {
      skip(valid);
      stop("is not UTF-8. Convert it to UTF-8");
    }
    while (!rest_.empty()) {
      read_text();
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Type::end, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void stop(std::string_view cause) const {
    refuse("{}:{}: {}.", name_, line_, cause);
  }

  char at(std::size_t place) const { return place < rest_.size() ? rest_[place] : '\0'; }
  void add(Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), line_});
  }

  std::string_view skip(std::size_t size) {
    const std::string_view skipped = rest_.substr(0, size);
    line_ += std::ranges::count(skipped, '\n');
    rest_.remove_prefix(skipped.size());
    return skipped;
  }

  void skip_space() { skip(rest_.size() - strip_left(rest_).size()); }
  void skip_opening() { skip(at(2) == '-' || at(2) == '+' ? 3 : 2); }

  // `sign` is the character before the closing mark.
  void trim_after_tag(char sign, bool is_block) {
    if (sign == '-') return skip_space();
    if (sign != '+' && is_block && at(0) == '\n') skip(1);
  }

  void read_text() {
    std::size_t size = rest_.find('{');
    while (size != nowhere && std::string_view("{%#").find(at(size + 1)) == nowhere) {
      size = rest_.find('{', size + 1);
    }
    std::string_view text = rest_.substr(0, size);
    if (size != nowhere && at(size + 2) == '-') {
      text = strip_right(text);
    } else if (size != nowhere && at(size + 2) != '+' && at(size + 1) != '{') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool starts_line =
          line_start > 0 || rest_.data() == source_.data() || rest_.data()[-1] == '\n';
      if (starts_line && strip_left(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) add(Type::text, text);
    skip(size);
  }

  void skip_comment() {
    skip_opening();
    const std::size_t size = rest_.find("#}");
    if (size == nowhere) stop("a comment is never closed");
    const char sign = size > 0 ? at(size - 1) : ' ';
    skip(size + 2);
    trim_after_tag(sign, /*is_block=*/true);
  }

  void read_tag() {
    const bool is_block = at(1) == '%';
    const std::string_view closing = is_block ? "%}" : "}}";
    add(Type::symbol, rest_.substr(0, 2));
    skip_opening();
    for (open_brackets_ = 0;; read_token()) {
      skip_space();
      if (rest_.empty()) stop(fmt::format("a tag is never closed with {}", closing));
      const bool has_sign = at(0) == '-' || (is_block && at(0) == '+');
      if (open_brackets_ > 0 || !rest_.substr(has_sign).starts_with(closing)) continue;
      add(Type::symbol, closing);
      return trim_after_tag(skip(2 + has_sign).front(), is_block);
    }
  }

  void read_token() {
    if (is_digit(at(0))) return read_number();
    if (at(0) == '"' || at(0) == '\'') return read_string();
    if (is_letter(at(0))) {
      std::size_t size = 1;
      while (is_letter(at(size)) || is_digit(at(size))) ++size;
      if (size > max_name_bytes) stop(fmt::format("a name has over {} letters", max_name_bytes));
      return add(Type::name, skip(size));
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return add(Type::symbol, skip(2));
    }
    const auto is_any = [&](std::string_view symbols) { return symbols.find(at(0)) != nowhere; };
    if (!is_any("+-*/%~<>=.,:|()[]{}")) {
      stop(fmt::format("\"{}\" cannot stand in a tag", take_character(rest_)));
    }
    open_brackets_ += is_any("([{") - is_any(")]}");
    add(Type::symbol, skip(1));
  }

  std::size_t after_digits(std::size_t place) const {
    while (is_digit(at(place)) || (at(place) == '_' && is_digit(at(place + 1)))) ++place;
    return place;
  }

  void read_number() {
    const std::size_t whole = after_digits(0);
    std::size_t size = whole;
    // In a.0.1 both numbers are indices.
    if (rest_.data()[-1] != '.') {
      if (at(size) == '.' && is_digit(at(size + 1))) size = after_digits(size + 1);
      const std::size_t exponent = size + (at(size + 1) == '+' || at(size + 1) == '-' ? 2 : 1);
      if ((at(size) | 0x20) == 'e' && is_digit(at(exponent))) size = after_digits(exponent);
    }
    add(size == whole ? Type::integer : Type::real, skip(size));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    const char quote = skip(1).front();
    std::string text;
    while (at(0) != quote) {
      if (rest_.empty()) stop("a string is never closed");
      const char byte = skip(1).front();
      text += byte == '\\' ? read_escape() : std::string(1, byte);
    }
    skip(1);
    add(Type::string, text);
  }

  std::string read_escape() {
    const char letter = at(0);
    if (const std::size_t place = std::string_view("nrtabfv\\'\"\n").find(letter);
        place != nowhere) {
      skip(1);
      return std::string(std::string_view("\n\r\t\a\b\f\v\\'\"").substr(place, 1));
    }
    if (letter == 'N' || (letter & 0x80)) stop("a string has an escape that is not supported");
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!is_octal && size == 0) return "\\";
    const std::string_view digits = is_octal ? rest_.substr(0, 3) : rest_.substr(1, size);
    std::uint32_t code = 0;
    const std::size_t used =
        std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr - digits.begin();
    if (used < size || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
      stop("a string has an escape that is no character");
    }
    skip(used + !is_octal);
    return to_utf8(code);
  }

  std::string source_;
  std::string_view rest_;
  std::string_view name_;
  int line_ = 1;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, std::string_view name) {
  if (std::ssize(source) > max_template_bytes) {
    refuse("{}: has {} bytes, and the limit is {}.", name, source.size(), max_template_bytes);
  }
  return Lexer(source, name).run();
}

}  // namespace plait::jinja
