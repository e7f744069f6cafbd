#include "launcher/report/html.h"

#include <cmath>

#include <fmt/format.h>

namespace plait {

std::string escape_html(std::string_view text) {
  constexpr std::string_view special = "&<>\"'";
  constexpr std::string_view entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  std::string escaped;
  for (const char letter : text) {
    const std::size_t index = special.find(letter);
    escaped += index == std::string_view::npos ? std::string_view(&letter, 1) : entities[index];
  }
  return escaped;
}

std::string name_with_path(std::string_view name, std::string_view path) {
  return fmt::format(R"(<span title="{}">{}</span>)", escape_html(path), escape_html(name));
}

std::string loss_cell(double loss) {
  if (std::isnan(loss)) return no_value;
  return std::abs(loss) < 1e4 ? fmt::format("{:.4f}", loss) : fmt::format("{:.2e}", loss);
}

std::string table_row(std::string_view tag, const std::vector<std::string>& cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, cell);
  return html + "</tr>\n";
}

std::string table(std::string_view css_class, const std::vector<std::string>& header,
                  std::string_view rows) {
  return fmt::format("<div class=\"table {}\"><table>\n{}{}</table></div>\n", css_class,
                     table_row("th", header), rows);
}

}  // namespace plait
