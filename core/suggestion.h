#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

// How many letters must be added, removed, replaced or swapped with a neighbour to turn `a` into
// `b`.
std::size_t edit_distance(std::string_view a, std::string_view b);

// The candidate that the fewest edits turn into `word`. Empty if there is none.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

// The candidate that `word` is a slip for, or the start of, for "did you mean". None if no
// candidate is near, since a far-fetched suggestion misleads.
std::optional<std::string> near_miss(std::string_view word,
                                     const std::vector<std::string>& candidates);

}  // namespace plait
