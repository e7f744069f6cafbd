#pragma once

#include <algorithm>

#include "launcher/training/straggler.h"
#include "parallel/ranks/tree.h"

namespace plait {

// What the ranks tell each other after a step. Its size does not depend on their number.
struct StepStatus {
  Index peak_memory = 0;
  bool wants_to_stop = false;
  bool is_saving = false;    // It is still writing a checkpoint.
  bool save_is_due = false;  // By the clock.
  KernelTimes kernel_times;
};

// Collective. The largest memory, and each flag if any rank has set it.
inline StepStatus all_reduce_status(Communicator& ranks, const StepStatus& own) {
  return all_reduce(ranks, own, [](const StepStatus& first, const StepStatus& second) {
    return StepStatus{std::max(first.peak_memory, second.peak_memory),
                      first.wants_to_stop || second.wants_to_stop,
                      first.is_saving || second.is_saving, first.save_is_due || second.save_is_due,
                      merge(first.kernel_times, second.kernel_times)};
  });
}

}  // namespace plait
