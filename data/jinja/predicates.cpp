// Jinja's tests, as in `x is string`.

#include "core/error.h"
#include "data/jinja/builtins.h"

namespace plait::jinja {
namespace {

bool has_remainder(const Value& value, const Value& divisor) {
  return compute("%", value.integer(), divisor).is_true();
}

// Jinja's undefined value acts as an empty container.
bool is_container(const Value& value) {
  return value.is(Kind::undefined) || value.is(Kind::string) || value.is(Kind::dict);
}

const std::map<std::string_view, bool (*)(const Value&)> properties = {
    {"defined", [](const Value& v) { return !v.is(Kind::undefined); }},
    {"undefined", [](const Value& v) { return v.is(Kind::undefined); }},
    {"none", [](const Value& v) { return v.is(Kind::none); }},
    {"boolean", [](const Value& v) { return v.is(Kind::boolean); }},
    {"true", [](const Value& v) { return v.is(Kind::boolean) && v.is_true(); }},
    {"false", [](const Value& v) { return v.is(Kind::boolean) && !v.is_true(); }},
    {"integer", [](const Value& v) { return v.is(Kind::integer); }},
    {"float", [](const Value& v) { return v.is(Kind::real); }},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"string", [](const Value& v) { return v.is(Kind::string); }},
    {"mapping", [](const Value& v) { return v.is(Kind::dict); }},
    {"sequence", [](const Value& v) { return is_container(v) || v.is_indexed(); }},
    {"iterable",
     [](const Value& v) { return is_container(v) || v.has_items() || v.is(Kind::loop); }},
    {"callable",
     [](const Value& v) {
       return v.is(Kind::undefined) || (v.kind() >= Kind::method && !v.is(Kind::name_space));
     }},
    {"odd", [](const Value& v) { return has_remainder(v, Index{2}); }},
    {"even", [](const Value& v) { return !has_remainder(v, Index{2}); }},
};

const std::map<std::string_view, std::string_view> comparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="},    {"!=", "!="}, {"ne", "!="}, {"in", "in"},
    {"<", "<"},   {"lt", "<"},  {"lessthan", "<"},    {"<=", "<="}, {"le", "<="}, {">=", ">="},
    {">", ">"},   {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}};

bool is_same(const Value& left, const Value& right) {
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::none) || left.is(Kind::boolean)) return equal(left, right);
  refuse("the test \"sameas\" is supported only for true, false and none.");
}

}  // namespace

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const auto property = properties.find(name); property != properties.end()) {
    arguments.bind();
    return property->second(input);
  }
  const auto other = [&] { return required(arguments.bind("")[0]); };
  if (const auto found = comparisons.find(name); found != comparisons.end()) {
    return compare(found->second, input, other());
  }
  if (name == "sameas") return is_same(input, other());
  if (name == "divisibleby") return !has_remainder(input, other());
  refuse("the test \"{:.80}\" is not supported.", name);
}

}  // namespace plait::jinja
