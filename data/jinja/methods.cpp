// Python's methods of strings, dicts and lists.

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

// All of Python's attributes, supported or not: they are defined, and hide a dict's key.
constexpr std::string_view string_names =
    " capitalize casefold center count encode endswith expandtabs find format format_map index"
    " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace"
    " istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace"
    " rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title"
    " translate upper zfill ";
constexpr std::string_view dict_names = " copy fromkeys get items keys values ";
constexpr std::string_view changing_dict_names = " clear pop popitem setdefault update ";
constexpr std::string_view list_names = " copy count index ";
constexpr std::string_view tuple_names = " count index ";
constexpr std::string_view unsupported_names = " real imag numerator denominator start stop step ";

bool has_word(std::string_view words, std::string_view word) {
  if (word.empty() || word.size() > words.size() || word.find(' ') != nowhere) return false;
  for (std::size_t at = words.find(word); at != nowhere; at = words.find(word, at + 1)) {
    if (words[at - 1] == ' ' && words[at + word.size()] == ' ') return true;
  }
  return false;
}

Index limit_of(const std::optional<Value>& count) { return count ? count->integer() : -1; }

Items split_at_spaces(std::string_view text, Index limit) {
  Items parts;
  for (; !(text = strip_left(text)).empty(); --limit) {
    std::size_t size = limit == 0 ? text.size() : 0;
    for (std::string_view rest = text.substr(size);
         !rest.empty() && !is_space(code_point(take_character(rest)));) {
      size = text.size() - rest.size();
    }
    parts.emplace_back(text.substr(0, size));
    text.remove_prefix(size);
  }
  return parts;
}

// At most `limit` times, unless that is negative.
Items split(std::string_view text, std::optional<std::string_view> separator, Index limit) {
  limit = std::max<Index>(limit, -1);
  if (!separator) return split_at_spaces(text, limit);
  if (separator->empty()) refuse("splits at an empty separator.");
  Items parts;
  for (std::size_t place = 0; limit != 0 && (place = find(text, *separator)) != nowhere; --limit) {
    parts.emplace_back(text.substr(0, place));
    text.remove_prefix(place + separator->size());
  }
  parts.emplace_back(text);
  return parts;
}

std::string reversed(std::string_view text) {
  std::string out(text);
  for (auto end = out.end(); !text.empty();) {
    const std::string_view character = take_character(text);
    end = std::copy_backward(character.begin(), character.end(), end);
  }
  return out;
}

Items split_from_right(std::string_view text, std::optional<std::string_view> separator,
                       Index limit) {
  const std::string backwards = reversed(separator.value_or(""));
  Items parts = split(reversed(text),
                      separator ? std::optional<std::string_view>(backwards) : separator, limit);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = reversed(part.text());
  return parts;
}

Items split_lines(std::string_view text, bool keeps_ends) {
  constexpr std::u32string_view ends = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  Items lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_character(rest);
    const bool is_end = ends.find(code_point(character)) != nowhere;
    if (!is_end && !rest.empty()) continue;
    if (character == "\r" && rest.starts_with('\n')) rest.remove_prefix(1);
    lines.emplace_back(
        std::string_view(text.begin(), is_end && !keeps_ends ? character.begin() : rest.begin()));
    text = rest;
  }
  return lines;
}

std::string replace(const Value& text, std::string_view from, std::string_view to, Index limit) {
  if (!from.empty()) return join(split(text.text(), from, limit), to);
  std::string out;
  std::string_view rest = text.text();
  for (limit = std::max<Index>(limit, -1); limit != 0; --limit) {
    append(out, to);
    if (rest.empty()) break;
    append(out, take_character(rest));
  }
  return out.append(rest);
}

// "{} and {0} and {name}".format(...)
std::string format(std::string_view text, const Arguments& arguments) {
  std::string out;
  std::size_t next = 0;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const bool is_brace = character == "{" || character == "}";
    if (!is_brace || text.starts_with(character)) {
      append(out, is_brace ? take_character(text) : character);
      continue;
    }
    const std::string_view field = text.substr(0, find(text, "}"));
    Budget::spend(std::ssize(arguments.named));
    std::size_t place = field.empty() ? next++ : nowhere;
    if (std::from_chars(field.begin(), field.end(), place).ptr != field.end()) place = nowhere;
    const auto named =
        std::ranges::find(arguments.named, field, [](auto& pair) { return pair.first; });
    const bool has_value =
        place == nowhere ? named != arguments.named.end() : place < arguments.positional.size();
    if (character == "}" || field == text || !has_value) {
      refuse("the field \"{{{:.40}}}\" of \"format\" has no value, or is not supported.", field);
    }
    print(place == nowhere ? named->second : arguments.positional[place], out);
    text.remove_prefix(field.size() + 1);
  }
  return out;
}

bool has_affix(std::string_view text, const Value& affix, bool is_prefix) {
  const auto has = [&](const Value& one) {
    Budget::scan(one.text());
    return is_prefix ? text.starts_with(one.text()) : text.ends_with(one.text());
  };
  return affix.is(Kind::tuple) ? std::ranges::any_of(affix.items(), has) : has(affix);
}

std::optional<std::string_view> text_if_set(const std::optional<Value>& argument) {
  return is_set(argument) ? std::optional<std::string_view>(argument->text()) : std::nullopt;
}

std::optional<Value> call_on_string(const Value& self, std::string_view name,
                                    const Arguments& arguments) {
  static const std::map<std::string_view, Case> cases = {{"lower", Case::lower},
                                                         {"upper", Case::upper},
                                                         {"capitalize", Case::capitalized},
                                                         {"title", Case::title}};
  const std::string_view text = self.text();
  const auto only = [&] { return required(arguments.bind("")[0]); };
  const auto as_self = [&](const Value& result) {
    return self.is_markup() ? Value::markup(result) : result;
  };
  if (name == "startswith" || name == "endswith") return has_affix(text, only(), name[0] == 's');
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const auto [given] = arguments.bind("");
    const std::optional<std::string_view> characters = text_if_set(given);
    const std::string_view left = name == "rstrip" ? text : strip_left(text, characters);
    return as_self(name == "lstrip" ? left : strip_right(left, characters));
  }
  if (const auto wanted = cases.find(name); wanted != cases.end()) {
    arguments.bind();
    return as_self(to_case(text, wanted->second));
  }
  // Markup's other methods escape their arguments.
  if (self.is_markup()) refuse("the method \"{}\" is not supported after \"safe\".", name);
  if (name == "split" || name == "rsplit") {
    const auto [separator, limit] = arguments.bind("sep", "maxsplit");
    return Value((name == "split" ? split : split_from_right)(text, text_if_set(separator),
                                                              limit_of(limit)));
  }
  if (name == "splitlines") return Value(split_lines(text, is_true(arguments.bind("keepends")[0])));
  if (name == "replace") {
    const auto [from, to, limit] = arguments.bind("", "", "");
    return replace(self, required(from).text(), required(to).text(), limit_of(limit));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const Value affix = only();
    const bool is_prefix = name == "removeprefix";
    const std::size_t size = has_affix(text, affix, is_prefix) ? affix.text().size() : 0;
    return text.substr(is_prefix ? size : 0, text.size() - size);
  }
  if (name == "find" || name == "index") {
    const std::size_t place = find(text, only().text());
    if (place == nowhere && name == "index") refuse("\"index\" does not find its text.");
    return place == nowhere ? -1 : count_characters(text.substr(0, place));
  }
  if (name == "count") return std::ssize(split(text, only().text(), -1)) - 1;
  if (name == "format") return format(text, arguments);
  if (name != "join") return std::nullopt;
  const Value parts = only().iterated();
  for (const Value& part : parts.items()) {
    if (!part.is(Kind::string)) part.refuse_as("a string");
  }
  return join(parts.items(), text);
}

std::optional<Value> call_on_dict(const Value& self, std::string_view name,
                                  const Arguments& arguments) {
  if (name == "get") {
    const auto [key, otherwise] = arguments.bind("", "");
    const Value* found = self.dict().find(required(key));
    return found ? *found : otherwise.value_or(Value::none());
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  arguments.bind();
  Items items;
  for (const auto& [key, value] : self.dict().entries()) {
    items.push_back(name == "items"  ? Value({key, value}, Kind::tuple)
                    : name == "keys" ? key
                                     : value);
  }
  return Value(std::move(items), Kind::view);
}

Value call_on_list(const Items& items, std::string_view name, const Arguments& arguments) {
  const Value wanted = required(arguments.bind("")[0]);
  const auto is_wanted = [&](const Value& item) { return equal(item, wanted); };
  if (name == "count") return std::ranges::count_if(items, is_wanted);
  const auto found = std::ranges::find_if(items, is_wanted);
  if (found == items.end()) refuse("\"index\" does not find its item.");
  return found - items.begin();
}

}  // namespace

std::optional<Value> method_of(const Value& object, const Value& name) {
  const std::string& word = name.text();
  if (object.is(Kind::dict) && has_word(changing_dict_names, word)) return Value::missing(name);
  if ((object.is_number() || object.is(Kind::range)) && has_word(unsupported_names, word)) {
    refuse("the attribute \"{}\" of {} is not supported.", word, object.describe());
  }
  const std::string_view names = object.is(Kind::string) ? string_names
                                 : object.is(Kind::dict) ? dict_names
                                 : object.is(Kind::list) ? list_names
                                 : object.is_indexed()   ? tuple_names
                                                         : "";
  if (!has_word(names, word)) return std::nullopt;
  return Value({object, name}, Kind::method);
}

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (name == "copy") {
    arguments.bind();
    return object;
  }
  if (object.is_indexed()) return call_on_list(object.items(), name, arguments);
  const std::optional<Value> result =
      (object.is(Kind::dict) ? call_on_dict : call_on_string)(object, name, arguments);
  if (!result) refuse("the method \"{}\" of {} is not supported.", name, object.describe());
  return *result;
}

std::string join(const Items& items, std::string_view separator) {
  std::string out;
  for (const Value& item : items) {
    if (&item != items.data()) append(out, separator);
    print(item, out);
  }
  return out;
}

Value escaped(const Value& value) {
  if (value.is_markup()) return value;
  Value text = to_string(value);
  for (const auto& [from, to] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = replace(text, from, to, -1);
  }
  return Value::markup(text);
}

}  // namespace plait::jinja
