#pragma once

#include <algorithm>

#include "launcher/training/straggler.h"
#include "parallel/ranks/tree.h"

namespace plait {

// All that the ranks tell each other after a step. Its size does not depend on their number.
struct Census {
  Index peak_memory = 0;  // The largest.
  bool wants_to_stop = false;
  bool is_writing = false;  // A checkpoint.
  KernelTimes kernel_times;
};

// Collective.
inline Census take_census(Communicator& ranks, const Census& own) {
  return all_reduce(ranks, own, [](const Census& first, const Census& second) {
    return Census{std::max(first.peak_memory, second.peak_memory),
                  first.wants_to_stop || second.wants_to_stop,
                  first.is_writing || second.is_writing,
                  merge(first.kernel_times, second.kernel_times)};
  });
}

}  // namespace plait
