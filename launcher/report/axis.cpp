#include <algorithm>
#include <string_view>

#include <fmt/format.h>

#include "core/mapped.h"
#include "core/units.h"
#include "launcher/report/chart.h"

namespace plait {
namespace {

constexpr int most_ticks = 8;

// The least of 1, 2, 5, 10, 20... that is at least `rough`.
double round_gap(double rough) {
  const double unit = std::pow(10, std::floor(std::log10(rough)));
  for (const int multiple : {1, 2, 5}) {
    if (rough <= multiple * unit) return multiple * unit;
  }
  return 10 * unit;
}

std::vector<double> round_values(const ChartAxis& axis, double closest) {
  const double decades = axis.most - axis.least;
  const bool by_decades = axis.logarithmic && decades >= 2;
  const bool undo_scale = axis.logarithmic && !by_decades;
  const double from = undo_scale ? std::pow(10, axis.least) : axis.least;
  const double to = undo_scale ? std::pow(10, axis.most) : axis.most;
  std::vector<double> values;
  // Over such a range, even steps would crowd at the top and leave the bottom bare.
  if (undo_scale && decades >= 1) {
    double tick = round_gap(from);
    while (tick <= to && std::ssize(values) < most_ticks) {
      values.push_back(tick);
      tick = round_gap(1.5 * tick);
    }
    return values;
  }
  const double gap = round_gap(std::max((to - from) / (most_ticks - 1), by_decades ? 1 : closest));
  for (int i = 0; i < most_ticks; ++i) {
    const double tick = (std::ceil(from / gap) + i) * gap;
    // Adding zero turns -0 into 0.
    if (tick <= to) values.push_back(by_decades ? std::pow(10, tick) : tick + 0.0);
  }
  return values;
}

// The axis's largest value sets the style, so that its labels look alike.
std::string label_of(double value, double largest) {
  const double size = std::abs(value);
  if (size >= 1000 && largest >= 1e4 && size < 1e15) {
    constexpr std::string_view suffixes = "kMBT";
    const int thousands = std::min(4, static_cast<int>(std::log10(size) / 3));
    return fmt::format("{:.6g}{}", value / std::pow(1000, thousands), suffixes[thousands - 1]);
  }
  if (size >= 1000 && size < 1e4 && value == std::round(value)) {
    return format_count(std::llround(value));
  }
  if (size == 0 || (size >= 1e-4 && largest >= 1e-3 && size < 1e4))
    return fmt::format("{:.6g}", value);
  const int exponent = static_cast<int>(std::floor(std::log10(size) + 1e-9));
  return fmt::format("{:.6g}e{}", value / std::pow(10, exponent), exponent);
}

}  // namespace

void ChartAxis::include(double value) {
  least = std::min(least, scaled(value));
  most = std::max(most, scaled(value));
}

void ChartAxis::open_up(double room) {
  if (most - least > 1e-12 * std::abs(most)) return;
  least -= room;
  most += room;
}

std::vector<Tick> ChartAxis::ticks(double closest) const {
  const std::vector<double> values = round_values(*this, closest);
  return mapped(values, [&](double value) {
    const double largest = std::max(std::abs(values.front()), std::abs(values.back()));
    return Tick{pixel(value), label_of(value, largest)};
  });
}

}  // namespace plait
