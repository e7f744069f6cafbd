#pragma once

#include <string>

#include "launcher/report/recorded_run.h"

namespace plait {

// An HTML page that compares runs with the first. It has no scripts, and loads nothing.
std::string report_page(const Runs& runs);

}  // namespace plait
