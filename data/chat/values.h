#pragma once

// A record's JSON as a template's values, and the checks of their kinds. `key` names the value in a
// refusal.

#include <initializer_list>
#include <string>
#include <string_view>

#include "data/jinja/value.h"

namespace plait {

// JSON with its keys in their order. `parse_json` must have accepted the text.
jinja::Value ordered_json(std::string_view text);

inline bool is_absent(const jinja::Value& value) {
  return value.is(jinja::Kind::undefined) || value.is(jinja::Kind::none);
}

// What kind of value it is, in JSON's words.
std::string describe_json(const jinja::Value& value);

// What a string holds as JSON, or null if it is blank. Other values stay as they are.
jinja::Value unpacked(const jinja::Value& value, std::string_view key);

// `kind` is a string, a list or a dict.
jinja::Value require(jinja::Value value, jinja::Kind kind, std::string_view key);
jinja::Value list_of_objects(const jinja::Value& value, std::string_view key);

jinja::Value object(std::initializer_list<jinja::Dict::Entry> entries);
// A copy of a dict with that member set. An undefined `member` removes it.
jinja::Value with_member(const jinja::Value& dict, std::string_view key,
                         const jinja::Value& member);

}  // namespace plait
