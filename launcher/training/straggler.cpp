#include "launcher/training/straggler.h"

namespace plait {
namespace {

constexpr double least_slowdown = 1.25;
constexpr double least_delay_s = 0.01;
constexpr int least_times_in_a_row = 5;

// A stage with more work takes longer, and one with little arithmetic has a poor rate. Neither is
// at fault, so the slowest rank must be behind by both measures.
double slowdown_of(const KernelTimes& times) {
  const KernelWork& slowest = times.slowest;
  const KernelWork others{times.total.seconds - slowest.seconds, times.total.flops - slowest.flops};
  const double usual_s = others.seconds / (times.ranks - 1);
  if (slowest.seconds - usual_s < least_delay_s || slowest.flops == 0) return 1;
  const double by_rate = (others.flops / others.seconds) / (slowest.flops / slowest.seconds);
  return std::min(slowest.seconds / usual_s, by_rate);
}

}  // namespace

KernelTimes kernel_times_of(int rank, const KernelWork& work) { return {1, work, rank, work}; }

KernelTimes merge(const KernelTimes& first, const KernelTimes& second) {
  KernelTimes both = second.slowest.seconds > first.slowest.seconds ? second : first;
  both.ranks = first.ranks + second.ranks;
  both.total = {first.total.seconds + second.total.seconds, first.total.flops + second.total.flops};
  return both;
}

// On an accelerator a timed step waits for each kernel and overlaps nothing, so it must be rare.
KernelTimer::KernelTimer(Executor& executor)
    : executor_(executor), period_(executor.device().capabilities().host_memory ? 4 : 100) {}

void KernelTimer::begin_step() {
  if (++steps_ % period_ != 0) return;
  work_ = {};
  executor_.observe([this](const Instruction& instruction, double start, double end) {
    const auto* kernel = std::get_if<Kernel>(&instruction);
    // The routing gives expert ranks unequal work, which is no fault of theirs.
    if (kernel == nullptr || routing_in(*kernel) != nullptr) return;
    work_.seconds += end - start;
    work_.flops += executed_flops(*kernel);
  });
}

KernelTimes KernelTimer::end_step() {
  if (steps_ % period_ != 0) return {};
  executor_.observe({});
  if (work_.seconds == 0) return {};
  return kernel_times_of(executor_.group(world_group).rank(), work_);
}

std::optional<Straggler> StragglerWatch::note(const KernelTimes& times) {
  if (times.ranks < 2) return std::nullopt;
  const double slowdown = slowdown_of(times);
  if (times.slowest_rank != suspect_) times_in_a_row_ = 0;
  suspect_ = times.slowest_rank;
  times_in_a_row_ = slowdown >= least_slowdown ? times_in_a_row_ + 1 : 0;
  if (times_in_a_row_ < least_times_in_a_row || suspect_ == last_named_) return std::nullopt;
  last_named_ = suspect_;
  return Straggler{suspect_, slowdown};
}

}  // namespace plait
