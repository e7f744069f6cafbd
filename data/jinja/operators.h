#pragma once

// Jinja's operators.

#include <string_view>

#include "data/jinja/value.h"

namespace plait::jinja {

// + - * / // % ** ~
Value compute(std::string_view operation, const Value& left, const Value& right);

// == != < <= > >= in, and "not in"
bool compare(std::string_view operation, const Value& left, const Value& right);

// object.name, which prefers a method, and object[key], which prefers an item.
Value attribute_of(const Value& object, const Value& name);
Value item_of(const Value& object, const Value& key);

// object[start:stop:step], where each may be none.
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace plait::jinja
