#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>

#include "core/error.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr std::size_t max_pattern_bytes = 16 << 10;
constexpr int max_group_depth = 64;

// What \s, \w and \h match, as the inside of a class. PCRE2's \s also has U+180E, its \w lacks the
// combining marks, and its \h is horizontal space.
constexpr std::string_view spaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view word_characters =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169})"
    R"(\x{1F170}-\x{1F189}\p{Pc})";
constexpr std::string_view hex_digits = "0-9A-Fa-f";
// Outside a class, Oniguruma also takes Latin-1's superscripts and fractions for word characters.
constexpr std::string_view latin_1_numbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

// Ignoring case, Oniguruma matches these with one character, such as ß, and PCRE2 does not.
constexpr std::array<std::string_view, 5> folded_pairs = {"ss", "st", "ff", "fi", "fl"};

constexpr bool has(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

// The class of \s, \w or \h, or the one that \S, \W or \H leaves out.
std::optional<std::string> shorthand_class(char letter, bool in_class) {
  if (has("sS", letter)) return std::string(spaces);
  if (has("hH", letter)) return std::string(hex_digits);
  if (has("wW", letter))
    return std::string(in_class ? "" : latin_1_numbers).append(word_characters);
  return std::nullopt;
}

// Parses by recursive descent, and passes on only what is known to mean the same.
class Translator {
 public:
  explicit Translator(std::string_view expression) : whole_(expression), rest_(expression) {}

  std::string translate() {
    if (whole_.size() > max_pattern_bytes) refuse_part("more than 16 KiB");
    std::string out = alternatives(0);
    if (!rest_.empty()) refuse_part("a ) that closes nothing");
    return out;
  }

 private:
  [[noreturn]] void refuse_part(std::string_view part) const {
    refuse(
        "the pattern `{:.200}` is not supported: it has {:.80}. Write the ids to a .bin token file "
        "with the tokenizer's own library.",
        whole_, part);
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string take_bytes(std::size_t count) {
    if (count > rest_.size()) refuse_part("an early end");
    return std::string(std::exchange(rest_, rest_.substr(count)).substr(0, count));
  }

  std::string take_while(std::string_view letters) {
    return take_bytes(std::min(rest_.find_first_not_of(letters), rest_.size()));
  }

  std::string take_until(char end) {
    const std::string text = take_bytes(rest_.find(end));
    rest_.remove_prefix(1);
    return text;
  }

  std::string literal() {
    const std::string text = take_bytes(rest_.empty() ? 1 : first_character(rest_).size);
    if (ignores_case_ && text.size() > 1) refuse_part(text + " where case is ignored");
    return text;
  }

  // Up to the ) that ends the group.
  std::string alternatives(int depth) {
    if (depth > max_group_depth) refuse_part("groups nested deeper than 64");
    std::string out;
    while (!rest_.empty() && rest_[0] != ')') out += take("|") ? "|" : repeated(atom(depth));
    return out;
  }

  std::string atom(int depth) {
    if (take("(")) return group(depth);
    if (take("[")) return character_class();
    if (take("\\")) return escape();
    if (has("?*+", rest_[0]) || interval()) refuse_part("a repeat of nothing");
    const std::string pair = lower_case(rest_.substr(0, 2));
    if (ignores_case_ && std::ranges::count(folded_pairs, pair) > 0) {
      refuse_part(pair + " where case is ignored");
    }
    return take("{") ? "\\{" : literal();
  }

  // A repeat may follow another. So x{1,3}+ is not possessive, and x{2}? is not lazy.
  std::string repeated(std::string item) {
    for (bool is_first = true; !rest_.empty(); is_first = false) {
      std::string repeat = interval().value_or("");
      if (repeat.empty()) {
        if (!has("?*+", rest_[0])) break;
        repeat = take_bytes(1);
        if (rest_.starts_with('?') || rest_.starts_with('+')) repeat += take_bytes(1);
      } else if (has(repeat, ',') && take("?")) {
        repeat += '?';
      }
      item = is_first ? item.append(repeat) : fmt::format("(?:{}){}", item, repeat);
    }
    return item;
  }

  // Takes {n}, {n,}, {n,m} or {,m}. Any other brace is a literal.
  std::optional<std::string> interval() {
    constexpr std::string_view digits = "0123456789";
    const std::string_view start = rest_;
    if (!take("{")) return std::nullopt;
    const std::string least = take_while(digits);
    const std::string most = take(",") ? "," + take_while(digits) : "";
    if (take("}") && (!least.empty() || most.size() > 1)) {
      return fmt::format("{{{}{}}}", least.empty() ? "0" : least, most);
    }
    rest_ = start;
    return std::nullopt;
  }

  std::string group(int depth) {
    const bool outer_ignores_case = ignores_case_;
    std::string out = "(";
    bool is_closed = false;
    if (take("?")) {
      out += "?" + group_kind();
      // (?i) reaches to the end of the group around it, and takes its alternatives with it.
      is_closed = out.ends_with(')');
      if (is_closed) out.back() = ':';
    }
    out += alternatives(depth + 1);
    if (!is_closed && !take(")")) refuse_part("a ( that is never closed");
    ignores_case_ = outer_ignores_case;
    return out + ")";
  }

  // What follows "(?".
  std::string group_kind() {
    for (const char* kind : {":", "=", "!", "<=", "<!", ">"}) {
      if (take(kind)) return kind;
    }
    if (take("<")) return "<" + take_until('>') + ">";
    std::string options = take_while("im-");
    if (options.empty() || !(rest_.starts_with(':') || rest_.starts_with(')'))) {
      refuse_part("(?" + options + literal());
    }
    if (has(options, 'i')) ignores_case_ = options.rfind('i') < options.find('-');
    std::ranges::replace(options, 'm', 's');  // Each lets the dot match a line end.
    return options + take_bytes(1);
  }

  std::string escape() {
    const char letter = rest_.empty() ? '\0' : rest_[0];
    if (const auto members = shorthand_class(letter, /*in_class=*/false)) {
      rest_.remove_prefix(1);
      return (std::isupper(letter) ? "[^" : "[") + *members + "]";
    }
    if (take("b") || take("B")) {
      return fmt::format("(?:(?<={0})(?{1}{0})|(?<!{0})(?{2}{0}))",
                         "[" + *shorthand_class('w', /*in_class=*/false) + "]",
                         letter == 'b' ? '!' : '=', letter == 'b' ? '=' : '!');
    }
    return has("AzZR", letter) ? "\\" + take_bytes(1) : character_escape();
  }

  // One that may also stand in a class.
  std::string character_escape() {
    if (take("p{")) return property('p');
    if (take("P{")) return property('P');
    if (take("v")) return "\\x{0B}";
    if (take("u")) return code_point(take_bytes(4));
    if (take("x{")) return code_point(take_until('}'));
    // From \x80 on, these are the bytes of UTF-8.
    if (rest_.size() > 2 && has("01234567", rest_[1]) && take("x")) {
      return code_point(take_bytes(2));
    }
    const std::string text = literal();
    if (std::isalnum(static_cast<unsigned char>(text[0])) && !has("tnrfaedD", text[0])) {
      refuse_part("\\" + text);
    }
    return "\\" + text;
  }

  std::string code_point(const std::string& digits) const {
    if (digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
      refuse_part("the character code " + digits);
    }
    return "\\x{" + digits + "}";
  }

  std::string property(char letter) {
    if (take("^")) letter = letter == 'p' ? 'P' : 'p';
    const std::string name = take_until('}');
    const std::string lower = lower_case(name);
    if (ignores_case_ && (lower == "lu" || lower == "ll" || lower == "lt" || name.size() > 2)) {
      refuse_part(fmt::format("\\{}{{{}}} where case is ignored", letter, name));
    }
    // By a script's name, PCRE2 also means the punctuation that it shares with other scripts.
    const std::string script = fmt::format("\\{}{{sc:{}}}", letter, name);
    return is_valid_pcre2(script) ? script : fmt::format("\\{}{{{}}}", letter, name);
  }

  std::string character_class() {
    const bool is_negated = take("^");
    std::string members = take("]") ? "\\]" : "";
    std::string complements;  // of \S, \W and \H, which cannot stand among the members
    while (!take("]")) {
      if (take("[") || take("&&")) refuse_part("a class inside a class");
      if (!take("\\")) {
        members += take("^") ? "\\^" : literal();
      } else if (const auto inner = shorthand_class(rest_.empty() ? '\0' : rest_[0], true)) {
        const bool is_complement = std::isupper(take_bytes(1)[0]);
        (is_complement ? complements : members) += is_complement ? "|[^" + *inner + "]" : *inner;
      } else {
        members += character_escape();
      }
    }
    if (complements.empty()) return (is_negated ? "[^" : "[") + members + "]";
    const std::string any =
        members.empty() ? complements.substr(1) : "[" + members + "]" + complements;
    return is_negated ? "(?:(?!" + any + ")(?s:.))" : "(?>" + any + ")";
  }

  std::string_view whole_;
  std::string_view rest_;
  bool ignores_case_ = false;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view expression) {
  return Translator(expression).translate();
}

}  // namespace plait
