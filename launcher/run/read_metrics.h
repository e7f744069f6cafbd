#pragma once

#include <filesystem>
#include <vector>

#include "launcher/run/metrics.h"

namespace plait {

// A run folder's metrics.jsonl, or that file. A null or missing number becomes NaN.
std::vector<StepMetrics> read_metrics(const std::filesystem::path& path);

}  // namespace plait
