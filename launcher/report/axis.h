#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <vector>

namespace plait {

struct Tick {
  double pixel = 0;
  std::string label;  // Such as "0.25", "1e-6", "2,000", "250k" or "1.5B".
};

// Maps values to pixels.
struct ChartAxis {
  double first_pixel;
  double last_pixel;
  bool logarithmic = false;
  // Of the values, or of their logarithms.
  double least = std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::lowest();

  double scaled(double value) const { return logarithmic ? std::log10(value) : value; }
  double fraction(double value) const { return (scaled(value) - least) / (most - least); }
  double pixel(double value) const { return std::lerp(first_pixel, last_pixel, fraction(value)); }

  void include(double value);
  // Gives a constant curve some room.
  void open_up(double room);
  // At round values, at least `closest` apart.
  std::vector<Tick> ticks(double closest = 0) const;
};

}  // namespace plait
