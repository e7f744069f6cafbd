#pragma once

// A report's page and its parts, in their order, as HTML. A part with nothing to show is empty.

#include <string>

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

}  // namespace plait
