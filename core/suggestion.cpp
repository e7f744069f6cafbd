#include "core/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace plait {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  // row[j] is the distance from the first i letters of `a` to the first j of `b`.
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto edits = [&](const std::string& candidate) { return edit_distance(word, candidate); };
  return candidates.empty() ? "" : *std::ranges::min_element(candidates, {}, edits);
}

std::optional<std::string> near_miss(std::string_view word,
                                     const std::vector<std::string>& candidates) {
  std::vector<std::string> near;
  for (const std::string& candidate : candidates) {
    const std::size_t letters = std::max(word.size(), candidate.size());
    const std::size_t allowed_edits = letters < 3 ? 0 : letters < 7 ? 1 : 2;
    const bool is_start = word.size() >= 4 && candidate.starts_with(word);
    if (is_start || edit_distance(word.substr(0, 100), candidate) <= allowed_edits) {
      near.push_back(candidate);
    }
  }
  return near.empty() ? std::nullopt : std::optional(nearest(word, near));
}

}  // namespace plait
