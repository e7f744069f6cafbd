#pragma once

#include <optional>
#include <string>

#include "core/range.h"
#include "parallel/optimizer/settings.h"

namespace plait {

// Warnings, each with its end of line, for a run that resumes to take `steps`: that its learning
// rate jumps away from `last_rate`, which the step before them had, or that the rate is 0.
std::string learning_rate_warnings(const OptimizerSettings& settings, Range steps,
                                   std::optional<double> last_rate);

// The same, if the other settings keep the cooldown from being as long as it was asked to be.
std::string cooldown_warning(const OptimizerSettings& settings);

}  // namespace plait
