#pragma once

// Python's view of a string: code points, white space and case. All texts are valid UTF-8.

#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait::jinja {

constexpr std::size_t nowhere = std::string_view::npos;

// Removes the first character of a text that is not empty, and returns it.
std::string_view take_character(std::string_view& text);
char32_t code_point(std::string_view character);
std::string to_utf8(char32_t code);
Index count_characters(std::string_view text);

bool is_space(char32_t code);
bool is_printable(char32_t code);

// Without any of `characters` at that end. The default is white space.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text,
                             std::optional<std::string_view> characters = {});

// Like std::string_view's, but in linear time for any text.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);

enum class Case { lower, upper, capitalized, title };
std::string to_case(std::string_view text, Case wanted);

}  // namespace plait::jinja
