#pragma once

// Finding a rank that holds up all others. Every rank's step takes equally long, since the others
// wait, so what is compared is the time that each spends in its own kernels.

#include <optional>

#include "parallel/runtime/executor.h"

namespace plait {

struct KernelWork {
  double seconds = 0;
  double flops = 0;
};

// The kernels of one step over some ranks, in a size that does not depend on their number.
struct KernelTimes {
  int ranks = 0;  // 0 if the step was not timed.
  KernelWork total;
  int slowest_rank = 0;
  KernelWork slowest;
};

KernelTimes kernel_times_of(int rank, const KernelWork& work);
KernelTimes merge(const KernelTimes& first, const KernelTimes& second);

// Times this rank's kernels in every few steps, the same ones on all ranks.
class KernelTimer {
 public:
  explicit KernelTimer(Executor& executor);
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer() { executor_.observe({}); }

  void begin_step();
  KernelTimes end_step();

 private:
  Executor& executor_;
  Index period_;
  Index steps_ = 0;
  KernelWork work_;
};

struct Straggler {
  int rank = 0;
  double slowdown = 1;  // Its time over that of the others.
};

class StragglerWatch {
 public:
  // Takes all ranks' times of each step. Names a rank that has been slow several times in a row,
  // unless it was the last to be named.
  std::optional<Straggler> note(const KernelTimes& times);

 private:
  int suspect_ = -1;
  int times_in_a_row_ = 0;
  int last_named_ = -1;
};

}  // namespace plait
