#pragma once

// Reading text that people typed.

#include <optional>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// A finite decimal number as people type it: 0.5, .5, +2, 1e-4, 10_000. None for anything else.
std::optional<double> parse_number(std::string_view text);

// The same, and NaN for what programs print for a number that is not finite.
std::optional<double> parse_logged_number(std::string_view text);

// As `parse_number`, if it is whole: 100, 100.0 and 1e2 agree.
std::optional<Index> parse_integer(std::string_view text);

// true, yes, on or 1, or their opposites, in any case.
std::optional<bool> parse_bool(std::string_view text);

// For ASCII letters.
std::string lower_case(std::string_view text);

// Without the white space at either end.
std::string_view trim(std::string_view text);

// Removes the first line from `text`, and returns it without its end: LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

}  // namespace plait
