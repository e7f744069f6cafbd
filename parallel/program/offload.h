#pragma once

#include <functional>
#include <span>

#include "parallel/program/routine_writer.h"

namespace plait {

// Writes kernels that work element by element on flat rows, as the optimizer's do, and calls
// `written` with the index of each once all of it has been.
//
// Those with offloaded operands run in chunks. While the device works on one, the next comes from
// the host and the last goes back, so a step takes as long as the copy in one direction does.
void write_elementwise(RoutineWriter& writer, std::span<const Kernel> kernels,
                       const std::function<void(std::size_t)>& written = {});

}  // namespace plait
