#include "launcher/report/short_names.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include <fmt/format.h>

#include "core/mapped.h"

namespace plait {
namespace {

std::string normal_text(const std::filesystem::path& path) {
  std::string text = path.lexically_normal().string();
  if (text.size() > 1 && text.ends_with('/')) text.pop_back();
  return text;
}

// "a/b/c" gives "c", "b/c" and "a/b/c".
std::vector<std::string_view> endings_of(std::string_view path) {
  std::vector<std::string_view> endings;
  for (std::size_t start = path.size(); start-- > 1;) {
    if (path[start - 1] == '/') endings.push_back(path.substr(start));
  }
  endings.push_back(path);
  return endings;
}

}  // namespace

std::vector<std::string> short_names(const std::vector<std::filesystem::path>& paths) {
  const std::vector<std::string> texts = mapped(paths, normal_text);
  std::map<std::string_view, int> paths_ending_with;
  for (const std::string_view path : std::set<std::string_view>(texts.begin(), texts.end())) {
    for (const std::string_view ending : endings_of(path)) ++paths_ending_with[ending];
  }

  std::vector<std::string> names;
  std::map<std::string_view, int> times_seen;
  for (const std::string& path : texts) {
    const std::vector<std::string_view> endings = endings_of(path);
    // If none is its own, the search ends at the whole path.
    const std::string_view name =
        *std::find_if(endings.begin(), endings.end() - 1,
                      [&](std::string_view ending) { return paths_ending_with.at(ending) == 1; });
    const int times = ++times_seen[path];
    names.push_back(times == 1 ? std::string(name) : fmt::format("{} ({})", name, times));
  }
  return names;
}

}  // namespace plait
