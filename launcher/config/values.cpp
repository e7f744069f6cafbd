#include "launcher/config/values.h"

#include <algorithm>

#include "core/error.h"
#include "data/words.h"

namespace plait {

Index read_integer(const Yaml& value, std::string_view subject, Index least, Index most) {
  const std::optional<Index> number = parse_integer(trim(value.text));
  if (number && *number >= least && *number <= most) return *number;
  const bool limit_matters = most < 10 || (number && *number > most);
  refuse("{} is {}. Use a whole number from {}{}.", subject, shown(value), least,
         limit_matters ? fmt::format(" to {}", most) : "");
}

double read_number(const Yaml& value, std::string_view subject, const Interval& allowed) {
  const std::optional<double> number = parse_number(trim(value.text));
  if (number && *number >= allowed.least && *number <= allowed.most) return *number;
  refuse("{} is {}. Use {}.", subject, shown(value), allowed.words);
}

bool read_bool(const Yaml& value, std::string_view subject) {
  if (const std::optional<bool> flag = parse_bool(trim(value.text))) return *flag;
  refuse("{} is {}. Use true or false.", subject, shown(value));
}

std::string read_word(const Yaml& value, std::string_view subject) {
  if (value.text.empty()) refuse("{} is {}. Give one name or path.", subject, shown(value));
  return value.text;
}

int read_choice(const Yaml& value, std::string_view subject,
                std::span<const std::string_view> names) {
  std::string word = lower_case(trim(value.text));
  std::replace(word.begin(), word.end(), '-', '_');
  std::string list;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] == word) return i;
    if (i > 0) list += i + 1 < std::ssize(names) ? ", " : " or ";
    list += names[i];
  }
  refuse("{} is {}. Use {}.", subject, shown(value), list);
}

// Readers of YAML 1.1, such as Python's, take 1e-08 for a string and 1.0e-08 for a number.
std::string write_number(double value) {
  std::string text = fmt::format("{}", value);
  const std::size_t exponent = text.find('e');
  if (exponent < text.find('.')) text.insert(exponent, ".0");
  return text;
}

std::string shown(const Yaml& value) {
  if (value.kind == Yaml::Kind::list) return "a list";
  if (value.kind == Yaml::Kind::map) return "a map";
  if (value.text.empty()) return "empty";
  return parse_number(value.text) ? value.text : fmt::format("'{:.80}'", value.text);
}

}  // namespace plait
