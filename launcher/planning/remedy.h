#pragma once

// What to change when a job does not fit.

#include <functional>
#include <string>
#include <vector>

#include "schedules/compile.h"
#include "schedules/planning/machine.h"

namespace plait {

// Arguments for the command line: "section.key=value".
using Overrides = std::vector<std::string>;

// The mildest changes with which the job `fits`. First come those that leave what is learned as it
// is, unless a search has tried them. Then adapters, and then a base in 4 bits. Empty if none do.
Overrides find_remedy(const Workload& workload, Hardware hardware, bool has_searched,
                      const std::function<bool(const Overrides&)>& fits);

// A sentence for the user.
std::string describe_remedy(const Overrides& remedy);

}  // namespace plait
