#pragma once

#include <functional>

#include "parallel/pipeline/orders.h"

namespace plait {

struct TimedAction {
  Action action;
  double start = 0;
  double end = 0;
};

// By pipeline rank.
using Timeline = std::vector<std::vector<TimedAction>>;

// Plays the lists, and throws a RunError that shows where each rank is stuck if they deadlock.
// A computation waits for those that it depends on. A send and its receive block until both ranks
// are at them, which is stricter than any real transport. In lists without them, a result takes
// `hop` to reach the next stage, and holds neither rank up on its way.
Timeline simulate(const ActionLists& lists, const std::function<double(const Action&)>& duration,
                  double hop = 0);

// The time that the ranks spend not computing before all are done, over the time that they compute.
double idle_ratio(const Timeline& timeline);

// Adds the sends and receives to lists of computations, and proves the result free of deadlock.
ActionLists with_transfers(const ActionLists& computations);

}  // namespace plait
