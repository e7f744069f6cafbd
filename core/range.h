#pragma once

#include <algorithm>
#include <cstdint>

namespace plait {

using Index = std::int64_t;

constexpr Index divide_up(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

// The indices from `begin` up to, but not including, `end`.
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(Index index) const { return begin <= index && index < end; }
  constexpr Range shifted(Index by) const { return {begin + by, end + by}; }
  constexpr bool operator==(const Range&) const = default;
};

constexpr Range intersect(Range a, Range b) {
  const Index begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// The items that `part` gets when `count` are divided evenly, spare ones to the lowest parts.
constexpr Range shard_of(Index count, Index parts, Index part) {
  const auto start = [&](Index p) { return p * (count / parts) + std::min(p, count % parts); };
  return {start(part), start(part + 1)};
}

// A rectangle of a matrix.
struct Region {
  Range rows;
  Range columns;

  constexpr Index size() const { return rows.size() * columns.size(); }
  constexpr bool empty() const { return rows.empty() || columns.empty(); }
  // The same rectangle, counted from the corner of `outer`.
  constexpr Region within(const Region& outer) const {
    return {rows.shifted(-outer.rows.begin), columns.shifted(-outer.columns.begin)};
  }
  constexpr bool operator==(const Region&) const = default;
};

constexpr Region intersect(const Region& a, const Region& b) {
  return {intersect(a.rows, b.rows), intersect(a.columns, b.columns)};
}

}  // namespace plait
