#include "data/words.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace plait {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

template <class T>
std::optional<T> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool groups_digits = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                               is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!groups_digits) plain += text[i];
  }
  T value{};
  const char* end = plain.data() + plain.size();
  const auto [stop, error] = std::from_chars(plain.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  const std::optional<double> value = parse<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<double> parse_logged_number(std::string_view text) {
  const std::string name = lower_case(text.substr(text.starts_with('-') ? 1 : 0));
  return name == "nan" || name == "inf" || name == "infinity" ? NAN : parse_number(text);
}

std::optional<Index> parse_integer(std::string_view text) {
  if (const std::optional<Index> value = parse<Index>(text)) return value;
  constexpr double largest_exact = 0x1p53;
  const std::optional<double> value = parse_number(text);
  if (!value || *value != std::trunc(*value) || std::abs(*value) > largest_exact) {
    return std::nullopt;
  }
  return static_cast<Index>(*value);
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(space)));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::string_view take_line(std::string_view& text) {
  const auto is_end = [](char letter) { return letter == '\r' || letter == '\n'; };
  const std::string_view line(text.begin(), std::find_if(text.begin(), text.end(), is_end));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace plait
