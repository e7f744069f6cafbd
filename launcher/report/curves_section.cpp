#include <algorithm>
#include <cmath>
#include <set>

#include "launcher/report/run_charts.h"
#include "launcher/report/sections.h"

namespace plait {
namespace {

using Scale = Chart::Scale;
using Look = Curve::Look;

// Of the difference in loss. The logarithmic chart shows the rest.
constexpr double most_shown_of_a_blow_up = 1;

SeriesOfRun series_of(const Field& field) {
  return [field](const RecordedRun& run) { return run.series(field); };
}

class Figures {
 public:
  explicit Figures(const Runs& runs)
      : runs_(runs), tokens_per_step_(common_tokens_per_step(runs)) {}

  std::string all() const {
    return losses() + differences() + named_metrics() + optimization() + machine();
  }

 private:
  Chart with_curves(Chart chart, const SeriesOfRun& series, Look look = Look::plain) const {
    chart.tokens_per_step = tokens_per_step_;
    add_curves(chart, runs_, series, look);
    return chart;
  }

  std::string draw(Chart chart, const SeriesOfRun& series) const {
    return draw_chart(with_curves(std::move(chart), series));
  }

  std::string draw_capped(Chart chart) const {
    cap_blown_up_runs(chart, runs_);
    return draw_chart(chart);
  }

  Chart training_and_validation() const {
    const bool validates =
        std::ranges::any_of(runs_, [](const RecordedRun& run) { return !run.validation.empty(); });
    const Chart training = with_curves(
        {.title = "Loss", .note = validates ? "training is faint, validation bold" : ""},
        series_of(&StepMetrics::loss), validates ? Look::faint : Look::plain);
    return with_curves(training, &RecordedRun::validation, Look::validation);
  }

  // The first steps' fall flattens the rest of the curve.
  Chart after_first_fifth(Chart chart) const {
    const Index last_step =
        std::ranges::max_element(runs_, {}, &RecordedRun::last_step)->last_step();
    const Index fifth = last_step / 5;
    chart.title += " after the first fifth";
    chart.note.clear();
    for (Curve& curve : chart.curves) {
      std::erase_if(curve.points, [&](const Point& point) { return point.x <= fifth; });
    }
    return chart;
  }

  Chart by_tokens(Chart chart) const {
    chart.title += " by tokens";
    chart.x_unit = "token";
    for (Curve& curve : chart.curves) {
      for (Point& point : curve.points) point.x = value_at(runs_[curve.run].tokens, point.x);
      std::erase_if(curve.points, [](const Point& point) { return std::isnan(point.x); });
    }
    return chart;
  }

  std::string losses() const {
    const Chart loss = training_and_validation();
    std::string figures = draw_capped(loss) + draw_capped(after_first_fifth(loss));
    // No one axis of tokens fits the charts by step.
    if (tokens_per_step_ == 0) figures += draw_capped(by_tokens(loss));
    return figures +
           draw_capped(with_curves({.title = "Validation loss", .note = "a ring marks the best"},
                                   &RecordedRun::validation, Look::validation));
  }

  std::string differences() const {
    const RecordedRun& baseline = runs_.front();
    const auto difference = [&](const RecordedRun& run) {
      return &run == &baseline ? Series{} : run.loss_minus(baseline);
    };
    const auto magnitude = [&](const RecordedRun& run) {
      Series points = difference(run);
      std::erase_if(points, [](const Point& point) { return point.value == 0; });
      for (Point& point : points) point.value = std::abs(point.value);
      return points;
    };
    Chart with_sign = with_curves(
        {.title = "Loss minus that of " + baseline.name, .scale = Scale::from_zero}, difference);
    // A difference often starts at 0, so its first value is no measure for a cap.
    for (Curve& curve : with_sign.curves) {
      if (runs_[curve.run].has_blown_up()) curve.ceiling = most_shown_of_a_blow_up;
    }
    return draw_chart(with_sign) + draw({.title = "Size of that difference",
                                         .note = "logarithmic, so zeros are left out",
                                         .scale = Scale::logarithmic},
                                        magnitude);
  }

  std::string named_metrics() const {
    std::set<std::string> names;
    for (const RecordedRun& run : runs_) {
      for (const auto& term : run.terms) names.insert(term.first);
    }
    std::string figures;
    for (const std::string& name : names) {
      const auto term = [&](const RecordedRun& run) {
        return run.terms.contains(name) ? run.terms.at(name) : Series{};
      };
      figures += draw_capped(with_curves({.title = name}, term));
    }
    return figures;
  }

  std::string optimization() const {
    return draw({.title = "Gradient norm", .scale = Scale::logarithmic},
                series_of(&StepMetrics::grad_norm)) +
           draw({.title = "Learning rate", .scale = Scale::from_zero}, series_of(&StepMetrics::lr));
  }

  std::string machine() const {
    const auto gigabytes = [](const RecordedRun& run) {
      Series points = run.memory_bytes();
      for (Point& point : points) point.value /= 1e9;
      return points;
    };
    return draw({.title = "Throughput, tokens/s", .scale = Scale::from_zero},
                series_of(&StepMetrics::tokens_per_s)) +
           draw({.title = "Peak memory of the largest rank, GB", .scale = Scale::from_zero},
                gigabytes);
  }

  const Runs& runs_;
  double tokens_per_step_;
};

}  // namespace

std::string curves_section(const Runs& runs) {
  const std::string grid = chart_grid(runs, Figures(runs).all());
  if (grid.empty()) return "";
  return grid +
         "<p><small>Where steps crowd, a line is their mean and a band spans their extremes. "
         "Rest the pointer on a chart for numbers.</small></p>\n";
}

}  // namespace plait
