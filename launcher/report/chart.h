#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "launcher/report/series.h"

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

struct Curve {
  enum class Look {
    plain,
    faint,      // It lies behind a validation curve.
    validation  // With dots, and a ring at its lowest point.
  };

  std::string name;
  int run = 0;  // Chooses its colour and dashes.
  Series points;
  Look look = Look::plain;
  // Values above it leave the chart, where showing them would flatten the rest.
  double ceiling = INFINITY;
};

struct Chart {
  enum class Scale { tight, from_zero, logarithmic };

  std::string title;
  std::string note;  // Follows the title.
  Scale scale = Scale::tight;
  std::string x_unit = "step";
  double tokens_per_step = 0;  // If it is not 0, the top edge is an axis of tokens.
  std::vector<Curve> curves;
};

// A <figure> with an SVG whose size does not grow with the steps: where they outnumber the pixels,
// a line shows their mean and a band their extremes. Empty if there are no points.
std::string draw_chart(const Chart& chart);

// The attributes that give an SVG element a run's colour and dashes.
std::string run_style(int run);

}  // namespace plait
