#pragma once

#include <optional>
#include <span>

#include "core/range.h"
#include "parallel/pipeline/action.h"

namespace plait {

// A run of one rank's actions in which each period does what the one before it did, for later
// micro-batches.
struct SteadyState {
  Index begin = 0;        // The first period's first action.
  Index period = 0;       // In actions.
  int micro_batches = 0;  // How far each period advances.
  int periods = 0;        // At least 3.
};

// The run leaves out the first and the last micro-batch, which start and end the gradients' sums.
// A period outlasts any micro-batch, so that what one period starts, the next one ends. Empty if
// there are too few micro-batches, or if all are in flight at once, as under gpipe.
std::optional<SteadyState> find_steady_state(std::span<const Action> actions);

}  // namespace plait
