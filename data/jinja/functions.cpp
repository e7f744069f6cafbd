// The global functions: Jinja's own, and those that Transformers adds.

#include <algorithm>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

constexpr Index max_range = 100'000;  // as in Jinja's sandbox

Value make_range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("", "", "");
  const Index start = second ? required(first).integer() : 0;
  const Index stop = required(second ? second : first).integer();
  const Index step = third ? third->integer() : 1;
  if (step == 0) refuse("a range's step is zero.");
  Items items;
  for (__int128 i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (std::ssize(items) == max_range) refuse("a range passes the limit of {} items.", max_range);
    items.emplace_back(static_cast<Index>(i));
  }
  return Value(std::move(items), Kind::range);
}

Value make_dict(const Arguments& arguments) {
  Dict dict;
  const auto [source] = Arguments{.positional = arguments.positional}.bind("");
  if (source) {
    if (source->is(Kind::undefined)) source->refuse_as("a dict");
    const Value pairs =
        source->is(Kind::dict) ? call_method(*source, "items", {}) : source->iterated();
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) pair.refuse_as("a key and a value");
      dict.set(pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(name, value);
  return Value(std::move(dict));
}

Value raise_exception(const Arguments& arguments) {
  refuse("the template says: {:.1000}", to_string(required(arguments.bind("message")[0])).text());
}

Value strftime_now(const Arguments& arguments) {
  // The fields of `fixed_date` are spelled out, since strftime's depend on the locale.
  static_assert(fixed_date == "2025-01-01");
  static const std::map<std::string_view, std::string_view> fields = {
      {"Y", "2025"}, {"y", "25"},      {"m", "01"},  {"-m", "1"},        {"d", "01"},
      {"-d", "1"},   {"e", " 1"},      {"j", "001"}, {"F", fixed_date},  {"D", "01/01/25"},
      {"b", "Jan"},  {"B", "January"}, {"a", "Wed"}, {"A", "Wednesday"}, {"T", "00:00:00"},
      {"H", "00"},   {"I", "12"},      {"p", "AM"},  {"M", "00"},        {"S", "00"},
      {"z", ""},     {"Z", ""},        {"%", "%"}};
  const auto [format] = arguments.bind("format");
  std::string_view rest = required(format).text();
  std::string out;
  for (std::size_t place = 0; (place = find(rest, "%")) != nowhere;) {
    append(out, rest.substr(0, place));
    rest.remove_prefix(place + 1);
    const auto field = fields.find(rest.substr(0, rest.starts_with('-') ? 2 : 1));
    if (field == fields.end()) refuse("strftime_now's field %{:.2} is not supported.", rest);
    append(out, field->second);
    rest.remove_prefix(field->first.size());
  }
  return out.append(rest);
}

struct Function {
  std::string_view name;
  Value (*call)(const Arguments&) = nullptr;
};

constexpr auto functions = std::to_array<Function>({{"namespace", make_dict},
                                                    {"dict", make_dict},
                                                    {"range", make_range},
                                                    {"raise_exception", raise_exception},
                                                    {"strftime_now", strftime_now},
                                                    {"cycler"},
                                                    {"joiner"},
                                                    {"lipsum"},
                                                    {"self"},
                                                    {"varargs"},
                                                    {"kwargs"}});

}  // namespace

void Arguments::bind_to(std::span<const std::string_view> names,
                        std::span<std::optional<Value>> values) const {
  if (positional.size() > names.size()) {
    refuse("a call has {} arguments, but at most {} are supported.", positional.size(),
           names.size());
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    Budget::spend(std::ssize(names));
    const std::size_t place = std::ranges::find(names, name) - names.begin();
    if (place == names.size()) refuse("the argument \"{}\" is not supported here.", name);
    if (values[place]) refuse("the argument \"{}\" is given twice.", name);
    values[place] = value;
  }
}

const Value& required(const std::optional<Value>& argument) {
  if (!argument) refuse("a call lacks an argument.");
  return *argument;
}

std::optional<Value> find_function(std::string_view name) {
  const auto* found = std::ranges::find(functions, name, &Function::name);
  if (found == functions.end()) return std::nullopt;
  if (!found->call) refuse("\"{}\" is not supported.", name);
  return Value::handle(Kind::function, found - functions.begin());
}

Value call_function(const Value& function, const Arguments& arguments) {
  return functions[function.handle()].call(arguments);
}

bool makes_namespace(const Value& function) {
  return functions[function.handle()].name == "namespace";
}

}  // namespace plait::jinja
