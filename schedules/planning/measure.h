#pragma once

// Timings on the ranks of a running job. Each function is collective, and gives all ranks the same.

#include <vector>

#include "parallel/ranks/world.h"
#include "schedules/planning/plan.h"

namespace plait {

// The job's memory, and its speeds while all ranks work at once. Matrix products are timed at the
// model's `hidden` size. Takes about a second.
Machine measure_machine(Device& device, DType precision, Index hidden, World& world);

// The times of training steps on random tokens, after one that warms up: at least two, and as many
// more as take `seconds`.
std::vector<double> time_steps(const Plan& plan, int vocabulary, double seconds, Device& device,
                               ProcessGroup& world);

double median(std::vector<double> values);

}  // namespace plait
