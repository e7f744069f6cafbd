#include "models/options.h"

#include <optional>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/suggestion.h"
#include "data/words.h"

namespace plait {
namespace {

using Words = std::vector<std::string>;
using Integers = std::vector<std::int64_t>;

// In the order of OptionValue's types.
constexpr std::string_view kinds[] = {"true or false", "a whole number", "a number", "text",
                                      "a list of whole numbers"};

std::string advice(const ModelConfig& config, std::string_view name) {
  Words names;
  for (const auto& [known, value] : config.options) names.push_back(known);
  if (names.empty()) return "It has no options.";
  if (const auto meant = near_miss(name, names)) return fmt::format("Did you mean {}?", *meant);
  return fmt::format("Its options are {}.", fmt::join(names, ", "));
}

template <class T>
const T& declared(const ModelConfig& config, const std::string& name) {
  const auto option = config.options.find(name);
  if (option == config.options.end()) {
    refuse("The model {} reads the option '{}', which its defaults do not declare. {}", config.type,
           name, advice(config, name));
  }
  if (const T* value = std::get_if<T>(&option->second)) return *value;
  refuse("The model {} reads the option '{}' as {}, but its defaults declare it as {}.",
         config.type, name, kinds[OptionValue(T()).index()], kinds[option->second.index()]);
}

std::optional<OptionValue> parse_like(const OptionValue& example, const std::string& word) {
  if (std::holds_alternative<bool>(example)) return parse_bool(trim(word));
  if (std::holds_alternative<std::int64_t>(example)) return parse_integer(trim(word));
  if (std::holds_alternative<double>(example)) return parse_number(trim(word));
  if (std::holds_alternative<std::string>(example)) return word;
  return std::nullopt;
}

std::optional<OptionValue> parse_like(const OptionValue& example, const Words& words) {
  if (!std::holds_alternative<Integers>(example)) return std::nullopt;
  Integers numbers;
  for (const std::string& word : words) {
    const std::optional<Index> number = parse_integer(trim(word));
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::string shown(const std::string& word) { return fmt::format("'{:.80}'", word); }
std::string shown(const Words& words) {
  return fmt::format("{:.80}", fmt::format("[{}]", fmt::join(words, ", ")));
}

template <class T>
OptionText text_of(const T& value) {
  return fmt::format("{}", value);
}

OptionText text_of(const Integers& numbers) {
  Words words;
  for (const std::int64_t number : numbers) words.push_back(std::to_string(number));
  return words;
}

}  // namespace

bool ModelConfig::flag(const std::string& option) const { return declared<bool>(*this, option); }

std::int64_t ModelConfig::integer(const std::string& option) const {
  return declared<std::int64_t>(*this, option);
}

int ModelConfig::count(const std::string& option, int least) const {
  constexpr int most = 1 << 24;
  const std::int64_t value = integer(option);
  if (value < least || value > most) {
    refuse("model.options.{} is {}. Use {} to {}.", option, value, least, most);
  }
  return static_cast<int>(value);
}

void ModelConfig::fill(const std::string& option, std::int64_t value) {
  if (integer(option) == 0) options[option] = value;
}

double ModelConfig::number(const std::string& option) const {
  return declared<double>(*this, option);
}

const std::string& ModelConfig::text(const std::string& option) const {
  return declared<std::string>(*this, option);
}

const Integers& ModelConfig::integers(const std::string& option) const {
  return declared<Integers>(*this, option);
}

void set_option(ModelConfig& config, const std::string& name, const OptionText& text,
                std::string_view subject) {
  const auto option = config.options.find(name);
  if (option == config.options.end()) {
    refuse("{} is not an option of {}. {}", subject, config.type, advice(config, name));
  }
  OptionValue& value = option->second;
  std::visit(
      [&](const auto& given) {
        std::optional<OptionValue> parsed = parse_like(value, given);
        if (!parsed) refuse("{} is {}. Use {}.", subject, shown(given), kinds[value.index()]);
        value = std::move(*parsed);
      },
      text);
}

std::map<std::string, OptionText> option_texts(const ModelConfig& config) {
  std::map<std::string, OptionText> texts;
  for (const auto& [name, value] : config.options) {
    texts[name] = std::visit([](const auto& held) { return text_of(held); }, value);
  }
  return texts;
}

}  // namespace plait
