#include "data/chat/values.h"

#include <cstdint>
#include <utility>

#include "core/error.h"
#include "data/json.h"
#include "data/words.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

// Builds a value from the parser's events. `Json` would sort an object's keys, and round an integer
// that is past 64 bits.
class ValueBuilder {
 public:
  Value result() const { return open_.front().front(); }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<Index>(value) ? add(static_cast<Index>(value))
                                       : add(Value::long_integer(std::to_string(value)));
  }
  bool number_float(double value, const std::string& text) {
    return add(text.find_first_of(".eE") == std::string::npos ? Value::long_integer(text) : value);
  }
  bool string(std::string& value) { return add(std::move(value)); }
  bool key(std::string& name) { return string(name); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t size) { return start_array(size); }
  bool start_array(std::size_t /*size*/) {
    open_.emplace_back();
    return true;
  }
  bool end_object() { return add(jinja::dict_of(close())); }
  bool end_array() { return add(Value(close())); }
  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& error) {
    fail("JSON that was accepted cannot be read again: {:.160}", error.what());
  }

 private:
  bool add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  Items close() {
    Items parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::vector<Items> open_ = std::vector<Items>(1);  // An object's keys and values alternate.
};

}  // namespace

Value ordered_json(std::string_view text) {
  const std::string mended = with_null_for_non_finite(text);
  ValueBuilder builder;
  Json::sax_parse(mended, &builder);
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
