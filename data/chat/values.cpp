#include "data/chat/values.h"

#include "core/error.h"
#include "data/json.h"
#include "data/words.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

class ValueBuilder final : public JsonVisitor {
 public:
  Value result() const { return open_.front().front(); }

  void scalar(Json value) override {
    open_.back().push_back(value.is_string()    ? Value(std::move(value.get_ref<std::string&>()))
                           : value.is_null()    ? Value::none()
                           : value.is_boolean() ? Value(value.get<bool>())
                           : value.is_number_float() ? Value(value.get<double>())
                                                     : Value(value.get<Index>()));
  }

  void long_integer(const std::string& digits) override {
    open_.back().push_back(Value::long_integer(digits));
  }

  void open() override { open_.emplace_back(); }

  void close(bool is_object) override {
    Items parts = std::move(open_.back());
    open_.pop_back();
    Dict dict;
    for (std::size_t i = 0; is_object && i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    open_.back().push_back(is_object ? Value(std::move(dict)) : Value(std::move(parts)));
  }

 private:
  std::vector<Items> open_ = std::vector<Items>(1);
};

}  // namespace

Value ordered_json(std::string_view text) {
  ValueBuilder builder;
  visit_json(text, builder);
  return builder.result();
}

// Tables, and some sets in JSON too, hold a list as a string.
Value unpacked(const Value& value, std::string_view key) {
  if (!value.is(Kind::string)) return value;
  if (trim(value.text()).empty()) return Value::none();
  parse_json(value.text(), fmt::format("the JSON in \"{}\"", key));
  return ordered_json(value.text());
}

std::string describe_json(const Value& value) {
  return value.is(Kind::undefined) ? "missing"
         : value.is(Kind::none)    ? "null"
         : value.is(Kind::dict)    ? "an object"
                                   : value.describe();
}

Value require(Value value, Kind kind, std::string_view key) {
  if (value.is(kind)) return value;
  refuse("\"{}\" must be {}, but is {}.", key,
         kind == Kind::list   ? "a list"
         : kind == Kind::dict ? "an object"
                              : "a string",
         describe_json(value));
}

Value list_of_objects(const Value& value, std::string_view key) {
  Value list = require(unpacked(value, key), Kind::list, key);
  for (const Value& item : list.items()) {
    if (!item.is(Kind::dict))
      refuse("\"{}\" must hold objects, but has {}.", key, describe_json(item));
  }
  return list;
}

Value object(std::initializer_list<Dict::Entry> entries) {
  Dict dict;
  for (const auto& [key, value] : entries) dict.set(key, value);
  return Value(std::move(dict));
}

Value with_member(const Value& dict, std::string_view key, const Value& member) {
  Dict changed;
  for (const auto& [name, value] : dict.dict().entries()) {
    if (name.text() != key || !member.is(Kind::undefined)) changed.set(name, value);
  }
  if (!member.is(Kind::undefined)) changed.set(key, member);
  return Value(std::move(changed));
}

}  // namespace plait
