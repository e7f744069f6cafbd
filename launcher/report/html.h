#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait {

// The cell of a number that a run does not have.
constexpr const char* no_value = "&ndash;";

// `text` as the content of an element or of a quoted attribute, where it can only ever be text.
std::string escape_html(std::string_view text);

// A short name, which shows the whole path under the pointer. Escapes both.
std::string name_with_path(std::string_view name, std::string_view path);

// Four decimals, or an exponent for the loss of a run that blew up. `no_value` for NaN.
std::string loss_cell(double loss);

// These take HTML, so a user's text must have been escaped.
std::string table_row(std::string_view tag, const std::vector<std::string>& cells);
std::string table(std::string_view css_class, const std::vector<std::string>& header,
                  std::string_view rows);

}  // namespace plait
