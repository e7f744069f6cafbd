#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "launcher/report/html.h"
#include "launcher/report/sections.h"

namespace plait {

std::string settings_section(const Runs& runs) {
  std::vector<std::string> header = {"Key"};
  std::vector<std::string> keys;
  std::map<std::string, std::vector<std::string>> values;
  for (int i = 0; i < std::ssize(runs); ++i) {
    if (runs[i].settings.empty()) continue;
    header.push_back(run_label(runs, i));
    for (const auto& [key, value] : runs[i].settings) {
      if (!values.contains(key)) keys.push_back(key);
      values[key].resize(header.size() - 1);
      values[key].back() = escape_html(value);
    }
  }
  const Index columns = std::ssize(header) - 1;
  if (columns == 0) return "";
  std::string rows;
  for (const std::string& key : keys) {
    std::vector<std::string> cells = values[key];
    cells.resize(columns);
    const bool agree = columns > 1 && std::count(cells.begin(), cells.end(), cells[0]) == columns;
    if (agree || key == "output") continue;
    cells.insert(cells.begin(), escape_html(key));
    rows += table_row("td", cells);
  }
  const std::string_view title = columns == 1 ? "Config" : "Config keys that differ";
  if (rows.empty()) return fmt::format("<h2>{}</h2>\n<p>None.</p>\n", title);
  return fmt::format("<h2>{}</h2>\n{}", title, table("settings", header, rows));
}

}  // namespace plait
