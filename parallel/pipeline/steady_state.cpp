#include "parallel/pipeline/steady_state.h"

#include <algorithm>
#include <vector>

namespace plait {
namespace {

constexpr int fewest_periods = 3;

// By micro-batch: its actions, and the computation after them, which its last transfers overlap.
std::vector<Range> lifetimes_of(std::span<const Action> actions) {
  std::vector<Range> lifetimes(std::ranges::max(actions, {}, &Action::micro_batch).micro_batch + 1);
  Index end = std::ssize(actions);
  for (Index index = end - 1; index >= 0; --index) {
    Range& lifetime = lifetimes[actions[index].micro_batch];
    lifetime = {index, std::max(lifetime.end, end)};
    if (actions[index].computes()) end = index + 1;
  }
  return lifetimes;
}

Action advanced(Action action, int micro_batches) {
  action.micro_batch += micro_batches;
  return action;
}

}  // namespace

std::optional<SteadyState> find_steady_state(std::span<const Action> actions) {
  const std::vector<Range> lifetimes = lifetimes_of(actions);
  const Index longest = std::ranges::max(lifetimes, {}, &Range::size).size();
  const Range inner = {lifetimes.front().end, lifetimes.back().begin};
  const int middle = std::ssize(lifetimes) / 2;

  for (int advance = 1; advance <= std::ssize(lifetimes) / fewest_periods; ++advance) {
    const Index period = lifetimes[middle].begin - lifetimes[middle - advance].begin;
    if (period < longest) continue;
    const auto repeats = [&](Index index) {
      return inner.contains(index) && inner.contains(index + period) &&
             actions[index + period] == advanced(actions[index], advance);
    };
    Range run = {lifetimes[middle - advance].begin, lifetimes[middle - advance].begin};
    while (repeats(run.begin - 1)) --run.begin;
    while (repeats(run.end)) ++run.end;
    // What is in flight as a period starts was started in the period before, so that is the same
    // only once the run has lasted a lifetime.
    run.begin += longest;
    const int periods = 1 + run.size() / period;
    if (periods >= fewest_periods) return SteadyState{run.begin, period, advance, periods};
  }
  return std::nullopt;
}

}  // namespace plait
