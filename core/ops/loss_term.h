#pragma once

// A model's own terms in the loss.

#include <string_view>

namespace plait {

// Whether a model or an objective may log a number under this name: Plait's own are taken.
bool is_metric_name(std::string_view name);

}  // namespace plait
