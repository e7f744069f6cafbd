#pragma once

// How runs appear on the page: each in its own colour, on every chart and beside its name.

#include <functional>
#include <string>

#include "launcher/report/chart.h"
#include "launcher/report/recorded_run.h"

namespace plait {

using SeriesOfRun = std::function<Series(const RecordedRun&)>;

// A sample of the run's line, and its name.
std::string run_label(const Runs& runs, int index);

// The tokens that every step of every run took. 0 if they differ, or any is unknown.
double common_tokens_per_step(const Runs& runs);

// Adds a curve for each run, and the axis of tokens if they share one.
Chart with_curves(Chart chart, const Runs& runs, const SeriesOfRun& series_of,
                  Curve::Look look = Curve::Look::plain);

// Lets the curves of runs that blew up leave the chart: above the other runs' curves, or if there
// are none, at twice their own first value.
std::string draw_capped(Chart chart, const Runs& runs);

// Lays out figures. Several runs get a legend, which stays in view.
std::string chart_grid(const Runs& runs, const std::string& figures);

}  // namespace plait
