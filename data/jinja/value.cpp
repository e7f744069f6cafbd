#include "data/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "data/jinja/budget.h"
#include "data/jinja/text.h"

namespace plait::jinja {
namespace {

constexpr Index block_bytes = 64;  // About what one allocation costs beyond its content.

struct Sequence {
  Items items;
  mutable bool was_read = false;  // Only for a generator, which stays within one rendering.
};

// It holds every integer and every real exactly.
long double exact(const Value& number) {
  return number.is_whole() ? static_cast<long double>(number.integer()) : number.real();
}

}  // namespace

Value::Value(std::string text) : kind_(Kind::string) {
  Budget::allocate(block_bytes + std::ssize(text));
  data_ = std::make_shared<std::string>(std::move(text));
}

Value::Value(Items items, Kind kind) : kind_(kind) {
  Budget::allocate(block_bytes + items.size() * sizeof(Value));
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<Sequence>(Sequence{std::move(items)});
}

Value::Value(Dict dict) : kind_(Kind::dict) {
  Budget::allocate(2 * block_bytes);
  for (const auto& [key, value] : dict.entries()) hold(value);
  data_ = std::make_shared<Dict>(std::move(dict));
}

// Printing, comparing and freeing a value all recurse.
void Value::hold(const Value& part) {
  Budget::spend(1);
  nesting_ = std::max(nesting_, part.nesting_ + 1);
  if (nesting_ > max_nesting) refuse("nests values deeper than the limit of {}.", max_nesting);
}

Value Value::missing(const Value& name) {
  Value value;
  if (name.is(Kind::string)) value.data_ = name.data_;
  return value;
}

Value Value::long_integer(std::string digits) {
  Value value(std::move(digits));
  value.kind_ = Kind::integer;
  value.integer_ = 1;
  return value;
}

Value Value::handle(Kind kind, Index number) {
  Value value(number);
  value.kind_ = kind;
  return value;
}

Value Value::markup(Value text) {
  text.is_markup_ = true;
  return text;
}

const std::string* Value::digits() const {
  return is(Kind::integer) ? static_cast<const std::string*>(data_.get()) : nullptr;
}

Index Value::integer() const {
  if (!is_whole()) refuse_as("an integer");
  if (digits()) refuse("computing with an integer past 64 bits is not supported.");
  return integer_;
}

double Value::real() const {
  if (!is_number()) refuse_as("a number");
  return is(Kind::real) ? real_ : static_cast<double>(integer());
}

const std::string& Value::text() const {
  if (!is(Kind::string)) refuse_as("a string");
  return *static_cast<const std::string*>(data_.get());
}

const Dict& Value::dict() const {
  if (!is(Kind::dict)) refuse_as("a dict");
  return *static_cast<const Dict*>(data_.get());
}

const Items& Value::items() const {
  if (!has_items() && !is(Kind::method)) refuse_as("a list");
  return static_cast<const Sequence*>(data_.get())->items;
}

bool Value::is_true() const {
  if (kind_ <= Kind::integer) return integer_ != 0;
  if (is(Kind::real)) return real_ != 0;
  if (is(Kind::string)) return !text().empty();
  return kind_ > Kind::view || length() > 0;
}

Index Value::length() const {
  if (is(Kind::undefined)) return 0;
  if (is(Kind::string)) return count_characters(text());
  if (is(Kind::dict)) return std::ssize(dict().entries());
  if (!has_items() || is(Kind::generator)) refuse_as("something with a length");
  return std::ssize(items());
}

Value Value::iterated() const {
  if (is(Kind::generator) &&
      std::exchange(static_cast<const Sequence*>(data_.get())->was_read, true)) {
    refuse("reading a generator twice is not supported. Pass it through \"list\" first.");
  }
  if (has_items()) return *this;
  Items parts;
  if (is(Kind::string)) {
    for (std::string_view rest = text(); !rest.empty();) parts.emplace_back(take_character(rest));
  } else if (is(Kind::dict)) {
    for (const auto& [key, value] : dict().entries()) parts.push_back(key);
  } else if (!is(Kind::undefined)) {
    refuse_as("something to loop over");
  }
  return Value(std::move(parts));
}

Value Value::operator[](std::string_view key) const {
  const Value* found = is(Kind::dict) ? dict().find_text(key) : nullptr;
  return found ? *found : Value();
}

std::string Value::describe() const {
  constexpr std::array names = {"an undefined value",
                                "none",
                                "a boolean",
                                "an integer",
                                "a float",
                                "a string",
                                "a dict",
                                "a list",
                                "a tuple",
                                "a range",
                                "a dict's view",
                                "a generator",
                                "a method",
                                "a namespace",
                                "a loop",
                                "a macro",
                                "a function"};
  if (!is(Kind::undefined) || !data_) return names[static_cast<std::size_t>(kind_)];
  return fmt::format("the undefined value \"{:.80}\"",
                     *static_cast<const std::string*>(data_.get()));
}

void Value::refuse_as(std::string_view wanted) const {
  refuse("needs {}, but got {}.", wanted, describe());
}

Value dict_of(const Items& parts) {
  Dict dict;
  for (std::size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
  return Value(std::move(dict));
}

bool equal(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_number() && right.is_number()) return exact(left) == exact(right);
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::string)) {
    if (left.text().size() == right.text().size()) Budget::scan(left.text());
    return left.text() == right.text();
  }
  if (left.is_indexed()) return std::ranges::equal(left.items(), right.items(), equal);
  if (left.is(Kind::dict)) {
    return left.length() == right.length() &&
           std::ranges::all_of(left.dict().entries(), [&](const Dict::Entry& entry) {
             const Value* other = right.dict().find(entry.first);
             return other && equal(entry.second, *other);
           });
  }
  if (left.kind() > Kind::none && !left.is(Kind::name_space)) {
    refuse("comparing {} is not supported.", left.describe());
  }
  return left.handle() == right.handle();
}

bool less(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_number() && right.is_number()) return exact(left) < exact(right);
  if (left.is(Kind::string) && right.is(Kind::string)) {
    Budget::scan(left.text());
    return left.text() < right.text();
  }
  if (left.kind() != right.kind() || !(left.is(Kind::list) || left.is(Kind::tuple))) {
    refuse("cannot order {} and {}.", left.describe(), right.describe());
  }
  const auto [mine, other] = std::ranges::mismatch(left.items(), right.items(), equal);
  return other != right.items().end() && (mine == left.items().end() || less(*mine, *other));
}

const Value* Dict::find_text(std::string_view key) const {
  Budget::scan(key);
  for (std::size_t place = 0; place < std::min(entries_.size(), max_searched); ++place) {
    const auto& [known, value] = entries_[place];
    if (known.is(Kind::string) && known.text() == key) return &value;
  }
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::string)) return find_text(key.text());
  for (const auto& [known, value] : entries_) {
    if (equal(known, key)) return &value;
  }
  return nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (key.kind() > Kind::string) refuse("{} as a dict's key is not supported.", key.describe());
  if (const Value* known = find(key)) {
    *const_cast<Value*>(known) = std::move(value);
    return;
  }
  Budget::allocate(block_bytes + sizeof(Entry));
  if (entries_.size() >= max_searched && key.is(Kind::string)) index_[key.text()] = entries_.size();
  entries_.emplace_back(key, std::move(value));
}

}  // namespace plait::jinja
