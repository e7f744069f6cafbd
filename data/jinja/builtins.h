#pragma once

// A template's operators, and what it can call. A name that is not supported is refused.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/jinja/value.h"

namespace plait::jinja {

struct Arguments {
  Items positional;
  std::vector<std::pair<std::string_view, Value>> named;
  Items unpacked;  // Keeps alive the dicts that ** took the names in `named` from.

  // The value of each parameter, if it was given. Refuses any other argument.
  template <class... Names>
  auto bind(Names... names) const {
    std::array<std::optional<Value>, sizeof...(Names)> values;
    bind_to(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  void bind_to(std::span<const std::string_view> names,
               std::span<std::optional<Value>> values) const;
};

const Value& required(const std::optional<Value>& argument);
inline bool is_true(const std::optional<Value>& argument) {
  return argument && argument->is_true();
}
// Given, and not as none.
inline bool is_set(const std::optional<Value>& argument) {
  return argument && !argument->is(Kind::none);
}

// The operators + - * / // % ** ~
Value compute(std::string_view operation, const Value& left, const Value& right);

// == != < <= > >= in, and "not in"
bool compare(std::string_view operation, const Value& left, const Value& right);

// object.name, which prefers a method, and object[key], which prefers an item.
Value attribute_of(const Value& object, const Value& name);
Value item_of(const Value& object, const Value& key);

// object[start:stop:step], where each may be none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);

// The object's Python attribute. One that would change the object is undefined, as in the sandbox.
std::optional<Value> method_of(const Value& object, const Value& name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);

// The global function of that name, if there is one.
std::optional<Value> find_function(std::string_view name);
// For `namespace`, it gives the attributes as a dict, from which the interpreter makes one.
Value call_function(const Value& function, const Arguments& arguments);
bool makes_namespace(const Value& function);

// What `strftime_now` takes for today. With the real date, a dataset's tokens would change
// overnight.
constexpr std::string_view fixed_date = "2025-01-01";

std::string join(const Items& items, std::string_view separator);
// As markup, escaped for HTML unless it is markup already.
Value escaped(const Value& value);

}  // namespace plait::jinja
