#pragma once

// A report's page and its parts, in their order, as HTML. A part with nothing to show is empty.

#include <functional>
#include <string>

#include "launcher/report/chart.h"
#include "launcher/report/recorded_run.h"

namespace plait {

// A row of figures for each run.
std::string summary_section(const Runs& runs);

std::string curves_section(const Runs& runs);

// The validation loss of each weighted source.
std::string sources_section(const Runs& runs);

// The keys that differ, or all of them if only one run has a config.
std::string settings_section(const Runs& runs);

// An HTML page that compares runs with the first. It has no scripts, and loads nothing.
std::string report_page(const Runs& runs);

// What the parts share. Each run has its own colour, on every chart and beside its name.

using SeriesOfRun = std::function<Series(const RecordedRun&)>;

// A sample of the run's line, and its name.
std::string run_label(const Runs& runs, int index);

// Adds a curve for each run, and the axis of tokens if they share one.
Chart with_curves(Chart chart, const Runs& runs, const SeriesOfRun& series_of,
                  Curve::Look look = Curve::Look::plain);

// Lets the curves of runs that blew up leave the chart: above the other runs' curves, or if there
// are none, at twice their own first value.
std::string draw_capped(Chart chart, const Runs& runs);

// Lays out figures. Several runs get a legend, which stays in view.
std::string chart_grid(const Runs& runs, const std::string& figures);

}  // namespace plait
