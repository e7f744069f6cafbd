#include "schedules/pattern.h"

#include <algorithm>
#include <set>

#include "core/range.h"
#include "core/suggestion.h"

namespace plait {
namespace {

// By position in the path: whether the pattern so far can end there. Following all positions at
// once takes time linear in the pattern, however many stars and braces it has.
using Ends = std::vector<bool>;

Ends after_letter(const Ends& ends, std::string_view path, char letter) {
  Ends next(ends.size());
  for (std::size_t i = 0; i < path.size(); ++i) next[i + 1] = ends[i] && path[i] == letter;
  return next;
}

Ends after_star(Ends ends, std::string_view path, bool crosses_dots) {
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (ends[i] && (crosses_dots || path[i] != '.')) ends[i + 1] = true;
  }
  return ends;
}

Ends either(Ends a, const Ends& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

// The runs of a path or pattern that hold no dot, star, brace or comma.
std::vector<Range> names_in(std::string_view text) {
  constexpr std::string_view marks = ".*{}, ";
  std::vector<Range> names;
  for (auto begin = text.find_first_not_of(marks); begin != text.npos;) {
    const auto end = std::min(text.find_first_of(marks, begin), text.size());
    names.push_back({static_cast<Index>(begin), static_cast<Index>(end)});
    begin = text.find_first_not_of(marks, end);
  }
  return names;
}

}  // namespace

bool matches(std::string_view pattern, std::string_view path) {
  // Most paths differ from a pattern in its plain last letters.
  if (!path.ends_with(pattern.substr(pattern.find_last_of("*{}") + 1))) return false;

  struct Choice {
    Ends before;  // At the opening brace.
    Ends after;   // After any of the alternatives so far.
  };
  std::vector<Choice> open;
  Ends ends(path.size() + 1);
  ends[0] = true;

  char previous = 0;
  for (const char letter : pattern) {
    if (letter == '*') {
      ends = after_star(ends, path, /*crosses_dots=*/previous == '*');
    } else if (letter == '{') {
      open.push_back({ends, Ends(ends.size())});
    } else if (letter == ',' && !open.empty()) {
      open.back().after = either(open.back().after, ends);
      ends = open.back().before;
    } else if (letter == '}' && !open.empty()) {
      ends = either(open.back().after, ends);
      open.pop_back();
    } else if (letter != ' ' || open.empty()) {
      ends = after_letter(ends, path, letter);
      if (open.empty() && std::ranges::count(ends, true) == 0) return false;
    }
    previous = letter;
  }
  return open.empty() && ends.back();
}

std::string nearest_path(std::string_view pattern, const std::vector<std::string>& paths) {
  // A slip lies in one of the names between the dots, so each is tried against those that exist.
  std::set<std::string> names;
  for (const std::string& path : paths) {
    for (const Range name : names_in(path)) names.insert(path.substr(name.begin, name.size()));
  }
  for (const Range slip : names_in(pattern)) {
    for (const std::string& name : names) {
      if (!near_miss(pattern.substr(slip.begin, slip.size()), {name})) continue;
      const std::string mended = std::string(pattern).replace(slip.begin, slip.size(), name);
      const auto found =
          std::ranges::find_if(paths, [&](const auto& path) { return matches(mended, path); });
      if (found != paths.end()) return *found;
    }
  }
  return "";
}

}  // namespace plait
