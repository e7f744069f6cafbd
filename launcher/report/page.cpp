#include "launcher/report/page.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include <fmt/core.h>

#include "core/units.h"
#include "launcher/report/chart.h"
#include "launcher/report/html.h"

namespace plait {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Plait report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #8884; text-align: right }
tr > :first-child { text-align: left; padding-left: 0 }
tr > :first-child, .settings :is(th, td) { text-align: left; overflow-wrap: anywhere; min-width: 15rem }
.legend { position: sticky; top: 0; background: Canvas; padding: .5rem 0; display: flex;
          flex-wrap: wrap; gap: 0 1.5rem; overflow-wrap: anywhere }
.charts { display: grid; gap: 1rem 2rem;
          grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)) }
figure { margin: 0 } figcaption { font-weight: 600; overflow-wrap: anywhere }
text { font-size: 11.5px; fill: currentColor; opacity: .75 }
.grid { stroke: #8883 }
.line { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }
.band { fill: currentColor; opacity: .2 }
.dots { stroke: currentColor; stroke-width: 5; stroke-linecap: round; stroke-dasharray: none }
rect { fill: transparent } rect:hover { fill: #8883 }
</style>
<h1>Plait report</h1>
)";

using Runs = std::vector<RecordedRun>;
using Field = std::function<double(const StepMetrics&)>;

// Leaves out what cannot be drawn.
std::vector<Point> points_of(const RecordedRun& run, const Field& field) {
  std::vector<Point> points;
  for (const StepMetrics& metrics : run.steps) {
    const double value = field(metrics);
    if (is_drawable(value)) points.push_back({metrics.step, value});
  }
  return points;
}

Field loss_difference_from(const RecordedRun& baseline) {
  return [&steps = baseline.steps](const StepMetrics& metrics) {
    const auto same = std::partition_point(
        steps.begin(), steps.end(), [&](const auto& other) { return other.step < metrics.step; });
    return same != steps.end() && same->step == metrics.step ? metrics.loss - same->loss : NAN;
  };
}

double memory_bytes(const StepMetrics& metrics) {
  return metrics.peak_memory_bytes > 0 ? static_cast<double>(metrics.peak_memory_bytes) : NAN;
}

std::string run_name(const Runs& runs, int index) {
  return fmt::format(R"(<svg width="30" height="10"><path class="line" {} d="M0 5h26"/></svg> {})",
                     run_style(index), escape_html(runs[index].name));
}

std::string row(std::string_view tag, const std::vector<std::string>& cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, cell);
  return html + "</tr>\n";
}

// The ways in which the summary makes one number of a field. NaN if it has no values.
double last(const std::vector<Point>& points) { return points.empty() ? NAN : points.back().value; }

double largest(const std::vector<Point>& points) {
  double most = NAN;
  for (const Point& point : points) most = std::fmax(most, std::abs(point.value));
  return most;
}

double median(std::vector<Point> points) {
  if (points.empty()) return NAN;
  const auto middle = points.begin() + std::ssize(points) / 2;
  std::nth_element(points.begin(), middle, points.end(),
                   [](const Point& a, const Point& b) { return a.value < b.value; });
  return middle->value;
}

std::string cell(fmt::format_string<double&> format, double value) {
  return std::isnan(value) ? "&ndash;" : fmt::format(format, value);
}

std::string summary(const Runs& runs) {
  std::string rows =
      row("th", {"Run", "Steps", "Steps not finite", "Last loss", "Last validation loss",
                 "Largest loss difference", "Median tokens/s", "Median TFLOPS", "Peak memory"});
  for (int i = 0; i < std::ssize(runs); ++i) {
    const RecordedRun& run = runs[i];
    const auto of = [&](const Field& field) { return points_of(run, field); };
    const auto is_bad = [](const StepMetrics& step) {
      return !step.empty && (step.skipped || std::isnan(step.loss));
    };
    const double speed = median(of(&StepMetrics::tokens_per_s));
    const double memory = largest(of(memory_bytes));
    rows += row("td",
                {run_name(runs, i), format_count(run.steps.empty() ? 0 : run.steps.back().step),
                 format_count(std::count_if(run.steps.begin(), run.steps.end(), is_bad)),
                 cell("{:.4f}", last(of(&StepMetrics::loss))), cell("{:.4f}", last(run.validation)),
                 cell("{:.2g}", i == 0 ? NAN : largest(of(loss_difference_from(runs.front())))),
                 std::isnan(speed) ? "&ndash;" : format_count(std::llround(speed)),
                 cell("{:.3g}", median(of(&StepMetrics::tflops))),
                 std::isnan(memory) ? "&ndash;" : format_bytes(memory)});
  }
  return "<div class=\"table\"><table>\n" + rows + "</table></div>\n";
}

std::string charts(const Runs& runs) {
  using Scale = Chart::Scale;
  std::string figures;
  const auto draw = [&](std::string title, Scale scale, const auto& points, int first_run = 0) {
    Chart chart = {.title = std::move(title), .scale = scale};
    for (int i = first_run; i < std::ssize(runs); ++i) {
      chart.curves.push_back({runs[i].name, i, points(runs[i])});
    }
    figures += draw_chart(chart);
  };
  const auto add = [&](std::string title, Scale scale, const Field& field, int first_run = 0) {
    const auto points = [&](const RecordedRun& run) { return points_of(run, field); };
    draw(std::move(title), scale, points, first_run);
  };
  std::string legend;
  Index last_step = 0;
  for (int i = 0; i < std::ssize(runs); ++i) {
    legend += "<span>" + run_name(runs, i) + "</span>";
    if (!runs[i].steps.empty()) last_step = std::max(last_step, runs[i].steps.back().step);
  }

  add("Loss", Scale::tight, &StepMetrics::loss);
  add("Loss minus that of " + runs.front().name, Scale::from_zero,
      loss_difference_from(runs.front()), /*first_run=*/1);
  // The first steps' fall flattens the rest of the curve.
  add("Loss after the first fifth", Scale::tight,
      [&](const StepMetrics& step) { return step.step > last_step / 5 ? step.loss : NAN; });
  draw("Validation loss", Scale::tight, std::mem_fn(&RecordedRun::validation));
  add("Gradient norm", Scale::logarithmic, &StepMetrics::grad_norm);
  add("Learning rate", Scale::from_zero, &StepMetrics::lr);
  add("Throughput, tokens/s", Scale::from_zero, &StepMetrics::tokens_per_s);
  add("Peak memory of the largest rank, GB", Scale::from_zero,
      [](const StepMetrics& step) { return memory_bytes(step) / 1e9; });
  return fmt::format(
      "<h2>Curves</h2>\n<p>Where steps crowd, a line is their mean and a band spans their "
      "extremes. Rest the pointer on a chart for numbers.</p>\n"
      "<section><div class=\"legend\">{}</div>\n<div class=\"charts\">\n{}</div></section>\n",
      legend, figures);
}

// The keys that differ, or all of them if only one run has a config.
std::string settings(const Runs& runs) {
  std::vector<std::string> header = {"Key"};
  std::vector<std::string> keys;
  std::map<std::string, std::vector<std::string>> values;
  for (int i = 0; i < std::ssize(runs); ++i) {
    if (runs[i].settings.empty()) continue;
    header.push_back(run_name(runs, i));
    for (const auto& [key, value] : runs[i].settings) {
      if (!values.contains(key)) keys.push_back(key);
      values[key].resize(header.size() - 1);
      values[key].back() = escape_html(value);
    }
  }
  const Index columns = std::ssize(header) - 1;
  if (columns == 0) return "";
  std::string rows;
  for (const std::string& key : keys) {
    std::vector<std::string> cells = values[key];
    cells.resize(columns);
    const bool agree = columns > 1 && std::count(cells.begin(), cells.end(), cells[0]) == columns;
    if (agree || key == "output") continue;
    cells.insert(cells.begin(), escape_html(key));
    rows += row("td", cells);
  }
  const std::string_view title = columns == 1 ? "Config" : "Config keys that differ";
  if (rows.empty()) return fmt::format("<h2>{}</h2>\n<p>None.</p>\n", title);
  return fmt::format("<h2>{}</h2>\n<div class=\"table settings\"><table>\n{}{}</table></div>\n",
                     title, row("th", header), rows);
}

}  // namespace

std::string report_page(const Runs& runs) {
  return fmt::format("{}{}{}{}</html>\n", head, summary(runs), charts(runs), settings(runs));
}

}  // namespace plait
