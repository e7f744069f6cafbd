#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/mapped.h"
#include "core/units.h"
#include "launcher/report/html.h"
#include "launcher/report/sections.h"

namespace plait {
namespace {

// These two give NaN for an empty series.
double largest_magnitude(const Series& points) {
  double most = NAN;
  for (const Point& point : points) most = std::fmax(most, std::abs(point.value));
  return most;
}

double median(Series points) {
  if (points.empty()) return NAN;
  const auto middle = points.begin() + std::ssize(points) / 2;
  std::ranges::nth_element(points, middle, {}, &Point::value);
  return middle->value;
}

std::string number_cell(fmt::format_string<double&> format, double value) {
  return std::isnan(value) ? no_value : fmt::format(format, value);
}

std::string count_cell(double count) {
  return std::abs(count) < 1e18 ? format_count(std::llround(count)) : number_cell("{:.3g}", count);
}

std::string last_loss_cell(const RecordedRun& run) {
  const std::optional<double> loss = run.last_loss();
  if (!loss) return no_value;
  return std::isfinite(*loss) ? loss_cell(*loss) : "not finite";
}

struct Figure {
  std::string heading;
  std::string cell;
};

std::vector<Figure> figures_of(const Runs& runs, int index) {
  const RecordedRun& run = runs[index];
  const auto is_not_finite = [](const StepMetrics& step) {
    return !step.empty && (step.skipped || std::isnan(step.loss));
  };
  const Point best = lowest_point(run.validation).value_or(Point{NAN, NAN});
  const double difference = index == 0 ? NAN : largest_magnitude(run.loss_minus(runs.front()));
  const double memory = largest_magnitude(run.memory_bytes());
  return {{"Run", run_label(runs, index)},
          {"Tokens", count_cell(last_value(run.tokens))},
          {"Steps", format_count(run.last_step())},
          {"Steps not finite", format_count(std::ranges::count_if(run.steps, is_not_finite))},
          {"Last loss", last_loss_cell(run)},
          {"Last validation loss", loss_cell(last_value(run.validation))},
          {"Best validation loss", loss_cell(best.value)},
          {"Best at step", count_cell(best.x)},
          {"Largest loss difference", number_cell("{:.2g}", difference)},
          {"Median tokens/s", count_cell(median(run.series(&StepMetrics::tokens_per_s)))},
          {"Median TFLOPS", number_cell("{:.3g}", median(run.series(&StepMetrics::tflops)))},
          {"Peak memory", std::isnan(memory) ? no_value : format_bytes(memory)}};
}

std::string blow_up_notes(const Runs& runs) {
  std::string notes;
  for (const RecordedRun& run : runs) {
    if (!run.has_blown_up()) continue;
    notes += fmt::format(
        "<p class=\"warning\">{} blew up: its last loss is not finite, or over twice its first. "
        "Its losses may leave the charts.</p>\n",
        escape_html(run.name));
  }
  return notes;
}

}  // namespace

std::string summary_section(const Runs& runs) {
  const auto figures =
      tabulated(static_cast<int>(runs.size()), [&](int i) { return figures_of(runs, i); });

  std::vector<std::string> header;
  std::vector<std::vector<std::string>> cells(runs.size());
  for (std::size_t column = 0; column < figures.front().size(); ++column) {
    const auto lacks_it = [&](const auto& of_run) { return of_run[column].cell == no_value; };
    if (std::ranges::all_of(figures, lacks_it)) continue;
    header.push_back(figures.front()[column].heading);
    for (std::size_t i = 0; i < runs.size(); ++i) cells[i].push_back(figures[i][column].cell);
  }
  std::string rows;
  for (const auto& of_run : cells) rows += table_row("td", of_run);
  return table("summary", header, rows) + blow_up_notes(runs);
}

}  // namespace plait
