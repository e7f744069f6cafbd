#pragma once

#include <string>
#include <vector>

#include "launcher/report/series.h"

namespace plait {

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
