#pragma once

#include <string>
#include <vector>

#include "core/range.h"

namespace plait {

struct Point {
  Index step = 0;
  double value = 0;
};

// False for NaN, and for a value so large that no axis could be laid out.
constexpr bool is_drawable(double value) { return value > -1e100 && value < 1e100; }

struct Curve {
  std::string name;
  int run = 0;                // Chooses its colour and dashes.
  std::vector<Point> points;  // By step. All values are finite.
};

struct Chart {
  enum class Scale { tight, from_zero, logarithmic };

  std::string title;
  Scale scale = Scale::tight;
  std::vector<Curve> curves;
};

// A <figure> with an SVG whose size does not grow with the steps: where they outnumber the pixels,
// a line shows their mean and a band their extremes. Empty if there are no points.
std::string draw_chart(const Chart& chart);

// The attributes that give an SVG element a run's colour and dashes.
std::string run_style(int run);

}  // namespace plait
