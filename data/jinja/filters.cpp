// Jinja's filters, as in `x | trim`, with Transformers' own `tojson`.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

using Argument = std::optional<Value>;

Items items_of(const Value& value) {
  Items items = value.iterated().items();
  Budget::spend(std::ssize(items));
  return items;
}

// Follows a path such as "function.name" or "calls.0".
Value pick(Value item, const Argument& path, const Argument& otherwise = {}) {
  if (!is_set(path)) return item;
  const Value keys =
      path->is(Kind::string) ? call_method(*path, "split", {{"."}}) : Value(Items{*path});
  for (Value key : keys.items()) {
    if (key.is(Kind::string) && key.is_true() && strip_left(key.text(), "0123456789").empty()) {
      key = apply_filter("int", key, {});
    }
    item = item_of(item, key);
    if (item.is(Kind::undefined) && is_set(otherwise)) item = *otherwise;
  }
  return item;
}

Value sort_key(const Value& item, const Argument& path, const Argument& keeps_case) {
  const Value key = pick(item, path);
  return key.is(Kind::string) && !is_true(keeps_case) ? to_case(key.text(), Case::lower) : key;
}

// `key_of` gives what an item is ordered by.
template <class Key>
Value sorted(Items items, bool is_reversed, const Key& key_of) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_reversed ? less(b.first, a.first) : less(a.first, b.first);
  });
  std::ranges::transform(keyed, items.begin(), &std::pair<Value, Value>::second);
  return Value(std::move(items));
}

Value sort(const Value& input, const Arguments& arguments) {
  const auto [reverse, keeps_case, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  if (path && path->is(Kind::string) && find(path->text(), ",") != nowhere) {
    refuse("sorting by several attributes is not supported.");
  }
  // In a list, keys that are equal need no order.
  return sorted(items_of(input), is_true(reverse),
                [&](const Value& item) { return Value(Items{sort_key(item, path, keeps_case)}); });
}

Value dictsort(const Value& input, const Arguments& arguments) {
  const auto [keeps_case, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  if (!input.is(Kind::dict)) input.refuse_as("a dict");
  const Index place = by && by->text() == "value";
  if (by && place == 0 && by->text() != "key") refuse(R"("dictsort" sorts by "key" or "value".)");
  return sorted(call_method(input, "items", {}).items(), is_true(reverse),
                [&](const Value& pair) { return sort_key(pair, place, keeps_case); });
}

Value unique(const Value& input, const Arguments& arguments) {
  const auto [keeps_case, path] = arguments.bind("case_sensitive", "attribute");
  Dict seen;
  Items kept;
  for (const Value& item : items_of(input)) {
    seen.set(sort_key(item, path, keeps_case), true);
    if (seen.entries().size() > kept.size()) kept.push_back(item);
  }
  return Value(std::move(kept), Kind::generator);
}

template <bool is_largest>
Value extreme(const Value& input, const Arguments& arguments) {
  const auto [keeps_case, path] = arguments.bind("case_sensitive", "attribute");
  const Value all = sorted(items_of(input), is_largest,
                           [&](const Value& item) { return sort_key(item, path, keeps_case); });
  return item_of(all, Index{0});
}

Arguments without_first(const Arguments& arguments, std::size_t count) {
  if (arguments.positional.size() < count) refuse("a filter lacks an argument.");
  Budget::spend(std::ssize(arguments.positional) + std::ssize(arguments.named));
  return {Items(arguments.positional.begin() + count, arguments.positional.end()), arguments.named};
}

template <bool keeps, bool has_path>
Value select(const Value& input, const Arguments& arguments) {
  const Items& given = arguments.positional;
  const bool has_test = given.size() > has_path;
  const Arguments rest = without_first(arguments, has_path + has_test);
  Items kept;
  for (const Value& item : input.is_true() ? items_of(input) : Items()) {
    const Value tested = has_path ? pick(item, given[0]) : item;
    const bool passes =
        has_test ? apply_test(given[has_path].text(), tested, rest) : tested.is_true();
    if (passes == keeps) kept.push_back(item);
  }
  return Value(std::move(kept), Kind::generator);
}

Value map(const Value& input, const Arguments& arguments) {
  Items items = input.is_true() ? items_of(input) : Items();
  if (arguments.positional.empty()) {
    const auto [path, otherwise] = arguments.bind("attribute", "default");
    for (Value& item : items) item = pick(item, required(path), otherwise);
  } else {
    const std::string& filter = arguments.positional[0].text();
    if (filter == "map") refuse(R"("map" of "map" is not supported.)");
    const Arguments rest = without_first(arguments, 1);
    for (Value& item : items) item = apply_filter(filter, item, rest);
  }
  return Value(std::move(items), Kind::generator);
}

Value join_items(const Value& input, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  Items items = items_of(input);
  for (Value& item : items) item = pick(item, path);
  return join(items, to_string(separator.value_or(Value())).text());
}

Value sum(const Value& input, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.value_or(Index{0});
  for (const Value& item : items_of(input)) total = compute("+", total, pick(item, path));
  return total;
}

Value or_default(const Value& input, const Arguments& arguments) {
  const auto [otherwise, if_false] = arguments.bind("default_value", "boolean");
  const bool is_absent = is_true(if_false) ? !input.is_true() : input.is(Kind::undefined);
  return is_absent ? otherwise.value_or("") : input;
}

Value replace(const Value& input, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return call_method(to_string(input).text(), "replace",
                     {{to_string(required(from)), to_string(required(to)),
                       is_set(count) ? *count : Value(Index{-1})}});
}

// A number of spaces, or the text itself.
std::string indentation(const Value& width) {
  return (width.is(Kind::string) ? width : compute("*", " ", width)).text();
}

Value indent(const Value& input, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const std::string margin = indentation(width.value_or(Index{4}));
  const Value lines = call_method(compute("+", input, "\n"), "splitlines", {});
  std::string out;
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    if (!is_first) append(out, "\n");
    if (is_first ? is_true(first) : is_true(blank) || line.is_true()) append(out, margin);
    append(out, line.text());
  }
  return out;
}

// Unlike Python's method, it starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& input) {
  const Value text = to_string(input);
  std::string out;
  for (std::string_view rest = text.text(); !rest.empty();) {
    const auto separates = [](std::string_view character) {
      return find("-({[<", character) != nowhere || is_space(code_point(character));
    };
    const std::string_view first = take_character(rest);
    const std::string_view tail = rest;
    if (!separates(first)) {
      for (auto next = rest; !next.empty() && !separates(take_character(next));) rest = next;
    }
    out += to_case(first, Case::upper) + to_case({tail.begin(), rest.begin()}, Case::lower);
  }
  return out;
}

Value tojson(const Value& input, const Arguments& arguments) {
  const auto [is_ascii, width, separators, sorts] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.is_ascii = is_true(is_ascii), .sorts_keys = is_true(sorts)};
  if (is_set(width)) {
    style.indent = indentation(*width);
    style.item_separator = ",";
  }
  if (is_set(separators)) {
    const Items pair = items_of(*separators);
    if (pair.size() != 2) separators->refuse_as("two separators");
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(input, style);
}

// None where Python's conversion fails.
template <class Number>
std::optional<Number> number_in(const Value& string) {
  std::string_view text = strip_left(strip_right(string.text()));
  if (count_characters(text) != std::ssize(text) || find(text, "_") != nowhere) {
    refuse("reading a number from \"{:.40}\" is not supported.", text);
  }
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (end != text.end() || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) refuse("the number {:.40} does not fit in 64 bits.", text);
  return number;
}

std::optional<double> real_in(const Value& value) {
  if (value.is(Kind::string)) return number_in<double>(value);
  if (value.is_number() || value.is(Kind::undefined)) return value.real();
  return std::nullopt;
}

Value to_float(const Value& input, const Arguments& arguments) {
  const std::optional<double> real = real_in(input);
  return real ? *real : arguments.bind("default")[0].value_or(0.0);
}

Value to_integer(const Value& input, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind("default");
  if (input.is_whole()) return input.integer();
  if (input.is(Kind::string)) {
    if (const std::optional<Index> whole = number_in<Index>(input)) return *whole;
  }
  const std::optional<double> real = real_in(input);
  if (!real || std::isnan(*real)) return otherwise.value_or(Index{0});
  if (std::abs(*real) >= 0x1p63) refuse("integers past 64 bits are not supported.");
  return static_cast<Index>(*real);
}

Value reverse(const Value& input) {
  const Value none = Value::none();
  if (input.is(Kind::string)) return slice_of(input, none, none, Index{-1});
  Items items = items_of(input);
  std::ranges::reverse(items);
  return Value(std::move(items), input.is(Kind::generator) ? Kind::list : Kind::generator);
}

Value pairs(const Value& input) {
  if (input.is(Kind::undefined)) return Value(Items(), Kind::generator);
  if (!input.is(Kind::dict)) input.refuse_as("a dict");
  return Value(call_method(input, "items", {}).items(), Kind::generator);
}

const std::map<std::string_view, Value (*)(const Value&)> plain_filters = {
    {"abs",
     [](const Value& v) {
       return v.is(Kind::real) ? std::abs(v.real())
                               : compute("*", v, Index{v.integer() < 0 ? -1 : 1});
     }},
    {"capitalize", [](const Value& v) { return call_method(to_string(v), "capitalize", {}); }},
    {"count", [](const Value& v) { return Value(v.length()); }},
    {"e", escaped},
    {"escape", escaped},
    {"first", [](const Value& v) { return item_of(Value(items_of(v)), Index{0}); }},
    {"items", pairs},
    {"last", [](const Value& v) { return item_of(Value(items_of(v)), v.length() - 1); }},
    {"length", [](const Value& v) { return Value(v.length()); }},
    {"list", [](const Value& v) { return Value(items_of(v)); }},
    {"lower", [](const Value& v) { return call_method(to_string(v), "lower", {}); }},
    {"reverse", reverse},
    {"safe", [](const Value& v) { return Value::markup(to_string(v)); }},
    {"string", to_string},
    {"title", title},
    {"upper", [](const Value& v) { return call_method(to_string(v), "upper", {}); }},
};

Value trim(const Value& input, const Arguments& arguments) {
  return call_method(to_string(input), "strip",
                     {{arguments.bind("chars")[0].value_or(Value::none())}});
}

Value format(const Value& input, const Arguments& arguments) {
  Arguments{.named = arguments.named}.bind();
  return compute("%", to_string(input), Value(arguments.positional, Kind::tuple));
}

const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> filters = {
    {"d", or_default},
    {"default", or_default},
    {"dictsort", dictsort},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_integer},
    {"join", join_items},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"replace", replace},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"tojson", tojson},
    {"trim", trim},
    {"unique", unique},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const auto plain = plain_filters.find(name); plain != plain_filters.end()) {
    arguments.bind();
    return plain->second(input);
  }
  const auto filter = filters.find(name);
  if (filter == filters.end()) refuse("the filter \"{:.80}\" is not supported.", name);
  return filter->second(input, arguments);
}

}  // namespace plait::jinja
