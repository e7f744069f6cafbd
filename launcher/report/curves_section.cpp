#include <algorithm>
#include <cmath>
#include <set>

#include "launcher/report/sections.h"

namespace plait {
namespace {

using Scale = Chart::Scale;
using Look = Curve::Look;

// The ceiling of the loss-difference chart for a run that blew up. The logarithmic chart shows the
// rest.
constexpr double most_shown_of_a_blow_up = 1;

SeriesOfRun series_of(const Field& field) {
  return [field](const RecordedRun& run) { return run.series(field); };
}

std::string draw(Chart chart, const Runs& runs, const SeriesOfRun& series) {
  return draw_chart(with_curves(std::move(chart), runs, series));
}

// The first steps' fall flattens the rest of the curve.
Chart after_first_fifth(Chart chart, const Runs& runs) {
  const Index fifth = std::ranges::max_element(runs, {}, &RecordedRun::last_step)->last_step() / 5;
  chart.title += " after the first fifth";
  chart.note.clear();
  for (Curve& curve : chart.curves) {
    std::erase_if(curve.points, [&](const Point& point) { return point.x <= fifth; });
  }
  return chart;
}

Chart by_tokens(Chart chart, const Runs& runs) {
  chart.title += " by tokens";
  chart.x_unit = "token";
  for (Curve& curve : chart.curves) {
    for (Point& point : curve.points) point.x = value_at(runs[curve.run].tokens, point.x);
    std::erase_if(curve.points, [](const Point& point) { return std::isnan(point.x); });
  }
  return chart;
}

std::string losses(const Runs& runs) {
  const auto with_validation = [&](Chart chart) {
    return with_curves(std::move(chart), runs, &RecordedRun::validation, Look::validation);
  };
  const bool validates =
      std::ranges::any_of(runs, [](const RecordedRun& run) { return !run.validation.empty(); });
  const Chart loss = with_validation(
      with_curves({.title = "Loss", .note = validates ? "training is faint, validation bold" : ""},
                  runs, series_of(&StepMetrics::loss), validates ? Look::faint : Look::plain));
  std::string figures = draw_capped(loss, runs) + draw_capped(after_first_fifth(loss, runs), runs);
  // No one axis of tokens fits the charts by step.
  if (loss.tokens_per_step == 0) figures += draw_capped(by_tokens(loss, runs), runs);
  const Chart alone = {.title = "Validation loss", .note = "a ring marks the best"};
  return figures + draw_capped(with_validation(alone), runs);
}

std::string differences(const Runs& runs) {
  const RecordedRun& baseline = runs.front();
  const auto difference = [&](const RecordedRun& run) {
    return &run == &baseline ? Series{} : run.loss_minus(baseline);
  };
  const auto magnitude = [&](const RecordedRun& run) {
    Series points = difference(run);
    std::erase_if(points, [](const Point& point) { return point.value == 0; });
    for (Point& point : points) point.value = std::abs(point.value);
    return points;
  };
  Chart with_sign =
      with_curves({.title = "Loss minus that of " + baseline.name, .scale = Scale::from_zero}, runs,
                  difference);
  // A difference often starts at 0, so its first value is no measure for a cap.
  for (Curve& curve : with_sign.curves) {
    if (runs[curve.run].has_blown_up()) curve.ceiling = most_shown_of_a_blow_up;
  }
  return draw_chart(with_sign) + draw({.title = "Size of that difference",
                                       .note = "logarithmic, so zeros are left out",
                                       .scale = Scale::logarithmic},
                                      runs, magnitude);
}

std::string named_metrics(const Runs& runs) {
  std::set<std::string> names;
  for (const RecordedRun& run : runs) {
    for (const auto& term : run.terms) names.insert(term.first);
  }
  std::string figures;
  for (const std::string& name : names) {
    const auto term = [&](const RecordedRun& run) {
      return run.terms.contains(name) ? run.terms.at(name) : Series{};
    };
    figures += draw_capped(with_curves({.title = name}, runs, term), runs);
  }
  return figures;
}

std::string optimizer_and_machine(const Runs& runs) {
  const auto plot = [&](const char* title, Scale scale, const SeriesOfRun& series) {
    return draw({.title = title, .scale = scale}, runs, series);
  };
  const auto gigabytes = [](const RecordedRun& run) {
    Series points = run.memory_bytes();
    for (Point& point : points) point.value /= 1e9;
    return points;
  };
  return plot("Gradient norm", Scale::logarithmic, series_of(&StepMetrics::grad_norm)) +
         plot("Learning rate", Scale::from_zero, series_of(&StepMetrics::lr)) +
         plot("Throughput, tokens/s", Scale::from_zero, series_of(&StepMetrics::tokens_per_s)) +
         plot("Peak memory of the largest rank, GB", Scale::from_zero, gigabytes);
}

}  // namespace

std::string curves_section(const Runs& runs) {
  const std::string grid = chart_grid(
      runs, losses(runs) + differences(runs) + named_metrics(runs) + optimizer_and_machine(runs));
  if (grid.empty()) return "";
  return grid +
         "<p><small>Where steps crowd, a line is their mean and a band spans their extremes. "
         "Rest the pointer on a chart for numbers.</small></p>\n";
}

}  // namespace plait
