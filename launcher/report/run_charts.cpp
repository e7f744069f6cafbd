#include <fmt/format.h>

#include "launcher/report/html.h"
#include "launcher/report/sections.h"

namespace plait {

std::string run_label(const Runs& runs, int index) {
  return fmt::format(R"(<svg width="30" height="10"><path class="line" {} d="M0 5h26"/></svg>{})",
                     run_style(index), name_with_path(runs[index].name, runs[index].path));
}

// The tokens that every step of every run took. 0 if they differ, or any is unknown.
static double common_tokens_per_step(const Runs& runs) {
  double common = 0;
  for (const RecordedRun& run : runs) {
    if (run.tokens.empty() && !run.steps.empty()) return 0;
    for (const auto [step, tokens] : run.tokens) {
      if (common == 0 && step > 0) common = tokens / step;
      if (tokens != step * common) return 0;
    }
  }
  return common;
}

Chart with_curves(Chart chart, const Runs& runs, const SeriesOfRun& series_of, Curve::Look look) {
  chart.tokens_per_step = common_tokens_per_step(runs);
  for (int i = 0; i < std::ssize(runs); ++i) {
    chart.curves.push_back({runs[i].name, i, series_of(runs[i]), look});
  }
  return chart;
}

std::string draw_capped(Chart chart, const Runs& runs) {
  double highest_sound = NAN;
  for (const Curve& curve : chart.curves) {
    if (runs[curve.run].has_blown_up()) continue;
    for (const Point& point : curve.points) highest_sound = std::fmax(highest_sound, point.value);
  }
  for (Curve& curve : chart.curves) {
    if (curve.points.empty() || !runs[curve.run].has_blown_up()) continue;
    const double start = curve.points.front().value;
    curve.ceiling = std::isnan(highest_sound) ? 2 * std::abs(start) : highest_sound;
  }
  return draw_chart(chart);
}

std::string chart_grid(const Runs& runs, const std::string& figures) {
  if (figures.empty()) return "";
  std::string legend;
  for (int i = 0; i < std::ssize(runs); ++i) legend += "<span>" + run_label(runs, i) + "</span>";
  return fmt::format("<section>{}<div class=\"charts\">\n{}</div></section>\n",
                     runs.size() > 1 ? "<div class=\"legend\">" + legend + "</div>\n" : "",
                     figures);
}

}  // namespace plait
