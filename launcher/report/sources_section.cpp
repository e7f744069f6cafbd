#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/report/html.h"
#include "launcher/report/sections.h"
#include "launcher/report/short_names.h"

namespace plait {
namespace {

constexpr std::size_t most_charts = 6;

struct Source {
  std::string path;
  std::string name;
  double rank_loss = 0;  // Its last loss in the first run that has one.
};

// The highest loss comes first.
std::vector<Source> sources_of(const Runs& runs) {
  std::map<std::string, double> last_losses;
  for (const RecordedRun& run : runs) {
    for (const auto& [path, losses] : run.sources) {
      if (!losses.empty()) last_losses.try_emplace(path, last_value(losses));
    }
  }
  std::vector<std::filesystem::path> paths;
  paths.reserve(last_losses.size());
  for (const auto& source : last_losses) paths.emplace_back(source.first);
  const std::vector<std::string> names = short_names(paths);

  std::vector<Source> sources;
  sources.reserve(last_losses.size());
  for (const auto& [path, loss] : last_losses)
    sources.push_back({path, names[sources.size()], loss});
  std::ranges::stable_sort(sources, std::greater{}, &Source::rank_loss);
  return sources;
}

Series losses_of(const RecordedRun& run, const Source& source) {
  return run.sources.contains(source.path) ? run.sources.at(source.path) : Series{};
}

std::string source_charts(const Runs& runs, std::span<const Source> sources) {
  std::string figures;
  for (const Source& source : sources) {
    const auto losses = [&](const RecordedRun& run) { return losses_of(run, source); };
    figures += draw_capped(
        with_curves({.title = source.name}, runs, losses, Curve::Look::validation), runs);
  }
  return chart_grid(runs, figures);
}

std::string last_and_best(const Series& losses) {
  const std::optional<Point> best = lowest_point(losses);
  if (!best) return no_value;
  std::string last = loss_cell(last_value(losses));
  if (best->value == last_value(losses)) return last;
  return fmt::format("{} <small>best {} at step {}</small>", last, loss_cell(best->value),
                     format_count(std::llround(best->x)));
}

std::string source_table(const Runs& runs, const std::vector<Source>& sources) {
  std::vector<std::string> header = {"Source"};
  for (int i = 0; i < std::ssize(runs); ++i) {
    if (!runs[i].sources.empty()) header.push_back(run_label(runs, i));
  }
  std::string rows;
  for (const Source& source : sources) {
    std::vector<std::string> cells = {name_with_path(source.name, source.path)};
    for (const RecordedRun& run : runs) {
      if (!run.sources.empty()) cells.push_back(last_and_best(losses_of(run, source)));
    }
    rows += table_row("td", cells);
  }
  return table("sources", header, rows);
}

}  // namespace

std::string sources_section(const Runs& runs) {
  const std::vector<Source> sources = sources_of(runs);
  if (sources.empty()) return "";
  const std::size_t charted = std::min(sources.size(), most_charts);
  return fmt::format(
      "<h2>Validation loss by source</h2>\n<p>The last loss of {}, the highest first.{}</p>\n{}{}",
      counted(std::ssize(sources), "source"),
      charted < sources.size() ? fmt::format(" The first {} have charts.", charted) : "",
      source_table(runs, sources), source_charts(runs, std::span(sources).first(charted)));
}

}  // namespace plait
