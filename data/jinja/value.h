#pragma once

// The values of a template, which behave as Python's do. They never change, so a copy is cheap and
// threads may share one. Faults are thrown without a place, which the interpreter adds.

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/range.h"

namespace plait::jinja {

enum class Kind : char {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  dict,
  // These hold items.
  list,
  tuple,
  range,
  view,       // a dict's keys, values or items
  generator,  // what `map` or `select` gives: always true, with no length, and read only once
  method,     // its items are the object and the method's name
  // These are numbers that stand for something in the interpreter.
  name_space,
  loop,
  macro,
  function,
};

class Dict;
class Value;
using Items = std::vector<Value>;

class Value {
 public:
  Value() = default;  // undefined
  Value(bool flag) : kind_(Kind::boolean), integer_(flag) {}
  Value(Index number) : kind_(Kind::integer), integer_(number) {}
  Value(double number) : kind_(Kind::real), real_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  explicit Value(Items items, Kind kind = Kind::list);
  explicit Value(Dict dict);

  static Value none() { return handle(Kind::none, 0); }
  // Undefined, with the name that was asked for.
  static Value missing(const Value& name);
  // An integer past 64 bits. It can only be printed and tested.
  static Value long_integer(std::string digits);
  static Value handle(Kind kind, Index number);
  // A string that `safe` has marked. A plain one that is added to it is escaped for HTML.
  static Value markup(Value text);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }
  bool is_markup() const { return is_markup_; }
  // Null unless it is a long integer.
  const std::string* digits() const;

  // Each refuses a value of another kind.
  Index integer() const;
  double real() const;
  const std::string& text() const;
  const Dict& dict() const;
  const Items& items() const;
  Index handle() const { return integer_; }

  bool is_true() const;
  Index length() const;
  // What a loop over it goes through, as a value that has items.
  Value iterated() const;
  // A dict's value for a string, or undefined.
  Value operator[](std::string_view key) const;

  // "a list", or "the undefined value "x"".
  std::string describe() const;
  [[noreturn]] void refuse_as(std::string_view wanted) const;

 private:
  void hold(const Value& part);

  Kind kind_ = Kind::undefined;
  bool is_markup_ = false;
  int nesting_ = 0;
  union {
    Index integer_ = 0;
    double real_;
  };
  std::shared_ptr<const void> data_;
};

// From keys and values in turn.
Value dict_of(const Items& parts);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// Keeps its keys in the order in which they came.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  // Null without the key.
  const Value* find(const Value& key) const;
  const Value* find_text(std::string_view key) const;
  void set(const Value& key, Value value);

 private:
  // An index is slower than a search for the few keys that most dicts have.
  static constexpr std::size_t max_searched = 16;

  std::vector<Entry> entries_;
  std::map<std::string_view, std::size_t> index_;  // of the strings past the searched keys
};

}  // namespace plait::jinja
