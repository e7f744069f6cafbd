#include <algorithm>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

bool is_repeatable(const Value& value) {
  return value.is(Kind::string) || value.is(Kind::list) || value.is(Kind::tuple);
}

Value like(const Value& model, std::string text) {
  return model.is_markup() ? Value::markup(std::move(text)) : std::move(text);
}

Index as_int64(__int128 number) {
  if (number != static_cast<Index>(number)) refuse("integers past 64 bits are not supported.");
  return static_cast<Index>(number);
}

Index compute_integers(std::string_view operation, __int128 left, __int128 right) {
  if (operation == "+") return as_int64(left + right);
  if (operation == "-") return as_int64(left - right);
  if (operation == "*") return as_int64(left * right);
  if (operation == "**") {
    Index power = 1;
    for (; right > 0; --right, Budget::spend(1)) power = as_int64(power * left);
    return power;
  }
  // Python rounds down, and C++ towards zero.
  const __int128 quotient = left / right - (left % right != 0 && (left < 0) != (right < 0));
  return as_int64(operation == "//" ? quotient : left - quotient * right);
}

double compute_reals(std::string_view operation, double left, double right) {
  if (operation == "+") return left + right;
  if (operation == "-") return left - right;
  if (operation == "*") return left * right;
  if (operation == "/") return left / right;
  refuse("the operator {} is supported only for integers.", operation);
}

Value compute_numbers(std::string_view operation, const Value& left, const Value& right) {
  if ((operation[0] == '/' || operation == "%") && !right.is_true()) refuse("divides by zero.");
  if (left.is_whole() && right.is_whole() && operation != "/") {
    if (operation == "**" && right.integer() < 0) refuse("a negative power is not supported.");
    return compute_integers(operation, left.integer(), right.integer());
  }
  return compute_reals(operation, left.real(), right.real());
}

Value joined(const Value& left, const Value& right) {
  if (!left.is(Kind::string)) {
    Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value(std::move(items), left.kind());
  }
  if (!left.is_markup() && !right.is_markup()) return left.text() + right.text();
  return Value::markup(escaped(left).text() + escaped(right).text());
}

Value repeated(const Value& value, Index times) {
  if (!value.is_true() || times < 0) times = 0;
  if (value.is(Kind::string)) {
    std::string text;
    Budget::allocate(times, std::ssize(value.text()));
    for (; times > 0; --times, Budget::spend(1)) text += value.text();
    return like(value, std::move(text));
  }
  Items items;
  Budget::allocate(times, 2 * value.items().size() * sizeof(Value));
  for (; times > 0; --times) items.insert(items.end(), value.items().begin(), value.items().end());
  return Value(std::move(items), value.kind());
}

// "%s and %d" % (a, b)
Value interpolated(std::string_view format, const Items& values) {
  std::string out;
  std::size_t used = 0;
  for (std::size_t place = 0; (place = find(format, "%")) != nowhere;) {
    append(out, format.substr(0, place));
    const std::string_view field = format.substr(place, 2);
    if (field == "%%") {
      append(out, "%");
    } else if (field != "%s" && field != "%d") {
      refuse("the operator % supports only %s and %d in a string.");
    } else if (used++ < values.size()) {
      print(field == "%s" ? values[used - 1] : values[used - 1].integer(), out);
    }
    format.remove_prefix(place + 2);
  }
  if (used != values.size()) refuse("a format has {} fields for {} values.", used, values.size());
  return out.append(format);
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) return find(whole.text(), part.text()) != nowhere;
  if (whole.is(Kind::dict)) return whole.dict().find(part) != nullptr;
  const Value all = whole.iterated();
  return std::ranges::any_of(all.items(), [&](const Value& item) { return equal(item, part); });
}

// The bytes of `count` characters, from the character `first` on.
std::string_view characters_of(std::string_view text, Index first, Index count) {
  if (count_characters(text) == std::ssize(text)) return text.substr(first, count);
  for (; first > 0; --first) take_character(text);
  std::string_view rest = text;
  for (; count > 0; --count) take_character(rest);
  return text.substr(0, text.size() - rest.size());
}

void require_defined(const Value& object) {
  if (object.is(Kind::undefined)) refuse("looks inside {}.", object.describe());
  if (object.is(Kind::name_space) || object.is(Kind::loop) || object.is(Kind::macro)) {
    refuse("looking inside {} in this way is not supported.", object.describe());
  }
}

}  // namespace

Value compute(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "~") return to_string(left).text() + to_string(right).text();
  if (left.is_number() && right.is_number()) return compute_numbers(operation, left, right);
  if (operation == "+" && left.kind() == right.kind() && is_repeatable(left)) {
    return joined(left, right);
  }
  if (operation == "*" && is_repeatable(left)) return repeated(left, right.integer());
  if (operation == "*" && is_repeatable(right)) return repeated(right, left.integer());
  if (operation == "%" && left.is(Kind::string) && !left.is_markup()) {
    return interpolated(left.text(), right.is(Kind::tuple) ? right.items() : Items{right});
  }
  refuse("cannot apply {} to {} and {}.", operation, left.describe(), right.describe());
}

bool compare(std::string_view operation, const Value& left, const Value& right) {
  if (operation == "==" || operation == "!=") return equal(left, right) == (operation == "==");
  if (operation.ends_with("in")) return contains(right, left) == (operation == "in");
  return (operation[0] == '<' ? less(left, right) : less(right, left)) ||
         (operation.ends_with('=') && equal(left, right));
}

Value attribute_of(const Value& object, const Value& name) {
  require_defined(object);
  if (std::optional<Value> method = method_of(object, name)) return *method;
  const Value* found = object.is(Kind::dict) ? object.dict().find(name) : nullptr;
  return found ? *found : Value::missing(name);
}

Value item_of(const Value& object, const Value& key) {
  require_defined(object);
  if (object.is(Kind::dict)) {
    if (const Value* found = object.dict().find(key)) return *found;
  } else if (key.is_whole() && (object.is_indexed() || object.is(Kind::string))) {
    const Index size = object.length();
    const Index place = key.integer() + (key.integer() < 0 ? size : 0);
    if (place < 0 || place >= size) return {};
    if (object.is_indexed()) return object.items()[place];
    return like(object, std::string(characters_of(object.text(), place, 1)));
  }
  return key.is(Kind::string) ? attribute_of(object, key) : Value();
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexed() && !object.is(Kind::string)) object.refuse_as("a list or a string");
  const Index size = object.length();
  const Index stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) refuse("a slice's step is zero.");
  const Index low = stride < 0 ? -1 : 0;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is(Kind::none)) return is_low ? low : low + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, low + size);
  };
  const Index first = bound(start, stride > 0);
  const Index end = bound(stop, stride < 0);
  if (object.is(Kind::string) && stride == 1) {
    return like(object,
                std::string(characters_of(object.text(), first, std::max(end - first, 0L))));
  }
  const Value all = object.iterated();
  Items items;
  for (Index i = first; stride > 0 ? i < end : i > end; i += stride)
    items.push_back(all.items()[i]);
  if (object.is_indexed()) return Value(std::move(items), object.kind());
  return like(object, join(items, ""));
}

}  // namespace plait::jinja
