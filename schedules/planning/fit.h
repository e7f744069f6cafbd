#pragma once

// Chooses a micro-batch that is fast and fits the device's memory.

#include <functional>
#include <string_view>
#include <vector>

#include "core/device.h"
#include "schedules/compile.h"
#include "schedules/planning/machine.h"

namespace plait {

// The micro-batches to try, in order: the smallest that is about as fast as any, and then ever
// smaller ones, which need less memory. Without `auto_micro_batch`, only the workload's own.
std::vector<int> micro_batch_choices(const Workload& workload);

// The workload at each of those, first with overlap where that pays, and then without, which needs
// less memory. What the workload has decided stays.
std::vector<Workload> choices_to_fit(const Workload& workload);

using Compiler = std::function<Program(const Workload&, int rank)>;

// Collective. Compiles `workload` with the first of its `choices_to_fit` at which every rank's
// program fits, and makes it that choice. Refuses with "not enough memory" if none does.
Program compile_to_fit(const Compiler& compile, Workload& workload, const Device& device,
                       ProcessGroup& world);

// Collective. Refuses in the same way unless every rank's program fits. `remedy` ends the message.
void require_memory(const Program& program, const Device& device, ProcessGroup& world,
                    std::string_view remedy);

}  // namespace plait
