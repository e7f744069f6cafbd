#pragma once

// A model's own terms in the loss.

#include <string_view>

namespace plait {

// Only such a name cannot be taken for another of a run's metrics, now or later.
bool is_loss_term_name(std::string_view name);

}  // namespace plait
