#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

namespace plait {

struct Point {
  double x = 0;  // A step, except on a chart by tokens.
  double value = 0;
};

// In the order of x. Every value is drawable.
using Series = std::vector<Point>;

// False for NaN, and for a value so large that no axis could be laid out.
constexpr bool is_drawable(double value) { return value > -1e100 && value < 1e100; }

// Leaves out what cannot be drawn.
inline void add_point(Series& series, double x, double value) {
  if (is_drawable(value)) series.push_back({x, value});
}

// NaN if the series has no point there.
inline double value_at(const Series& series, double x) {
  const auto point = std::ranges::lower_bound(series, x, {}, &Point::x);
  return point != series.end() && point->x == x ? point->value : NAN;
}

// NaN if the series is empty.
inline double last_value(const Series& series) {
  return series.empty() ? NAN : series.back().value;
}

// The first of equals.
inline std::optional<Point> lowest_point(const Series& series) {
  if (series.empty()) return std::nullopt;
  return std::ranges::min(series, {}, &Point::value);
}

}  // namespace plait
