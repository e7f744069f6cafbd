#include "schedules/passes/weave.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "schedules/planning/costs.h"

namespace plait {
namespace {

using Phase = Step::Phase;

// How far, in strands, the forward pass may be from its share of the backward pass's progress. That
// is about a block, so the one takes memory as the other frees it.
constexpr Index most_lead = 16;

// Steps that the other pass does not come between.
struct Strand {
  Range steps;
  bool starts_transfers = false;
};

bool is_long(const Kernel& kernel) {
  return matmul_in(kernel) != nullptr || std::holds_alternative<kernel::FlashAttention>(kernel) ||
         std::holds_alternative<kernel::FlashAttentionBackward>(kernel);
}

// A strand begins with a long kernel, or with the start or the finish of a transfer. Ranks differ
// in their steps that run at once, so none of those begins one, and a strand with such a transfer
// goes on through the next start that all ranks have.
std::vector<Strand> strands_of(std::span<const Step> steps) {
  std::vector<Strand> strands;
  bool goes_on = false;
  for (Index index = 0; index < std::ssize(steps); ++index) {
    const Step& step = steps[index];
    const auto* kernel = std::get_if<Kernel>(&step.work);
    const bool begins = !goes_on && (kernel == nullptr || (!step.runs_at_once && is_long(*kernel)));
    if (begins || strands.empty()) strands.push_back({{index, index}});
    ++strands.back().steps.end;
    if (step.phase != Phase::start) continue;
    strands.back().starts_transfers = true;
    goes_on = step.runs_at_once;
  }
  return strands;
}

// One rank's time, while it runs two passes.
class Clock {
 public:
  // Of one pass, whose transfers finish in order.
  struct InFlight {
    std::array<double, 2> ends{};
    int count = 0;
  };

  void run(int pass, const Step& step, double seconds) {
    InFlight& own = in_flight_[pass];
    if (step.phase == Phase::start) {
      double& free_at = free_at_[step.group];
      own.ends.at(own.count++) = free_at = std::max(now_, free_at) + seconds;
    } else if (step.phase == Phase::finish) {
      now_ = std::max(now_, std::exchange(own.ends[0], own.ends[1]));
      --own.count;
    } else {
      now_ += seconds;
    }
  }

  // Of two ways through the same steps, the better has lost less time, and has less left to wait
  // for.
  double rating() const {
    double rating = now_;
    for (const double free_at : free_at_) rating += std::max(0.0, free_at - now_) / 2;
    return rating;
  }

 private:
  double now_ = 0;
  std::array<double, expert_tensor_group + 1> free_at_{};  // By group.
  std::array<InFlight, 2> in_flight_;
};

struct TimedPass {
  std::span<const Step> steps;
  std::vector<Strand> strands;
  std::vector<double> seconds;  // By step.

  TimedPass(std::span<const Step> pass, const Layout& layout, const Machine& machine)
      : steps(pass), strands(strands_of(pass)) {
    const std::vector<Group> groups = mesh_groups(layout.at(0));
    for (const Step& step : steps) {
      const auto* kernel = std::get_if<Kernel>(&step.work);
      seconds.push_back(kernel != nullptr
                            ? kernel_seconds(*kernel, machine)
                            : Route(step.group, groups[step.group].size, layout, machine)
                                  .seconds(std::get<Transfer>(step.work)));
    }
  }
};

// For each turn of a strand, its pass: 0 is the forward one. It is found by dynamic programming
// over how many strands of each are done, which keeps the best way to each such state.
std::vector<int> fastest_turns(const std::array<TimedPass, 2>& passes) {
  const Index forward = std::ssize(passes[0].strands);
  const Index backward = std::ssize(passes[1].strands);
  // The forward strands that may be done when so many backward ones are.
  const auto band = [&](Index done) {
    const auto share = [&](Index count) { return count * forward / std::max<Index>(1, backward); };
    const Index last = done == backward ? forward : share(done + 1);
    return intersect(Range{share(done) - most_lead, last + most_lead + 1}, {0, forward + 1});
  };
  const auto after = [&](Clock clock, int pass, Index strand) {
    const Range steps = passes[pass].strands[strand].steps;
    for (Index index = steps.begin; index < steps.end; ++index) {
      clock.run(pass, passes[pass].steps[index], passes[pass].seconds[index]);
    }
    return clock;
  };

  std::vector<Clock> clocks(forward + 1);
  std::vector<std::vector<bool>> by_backward(backward + 1);  // How each state is best reached.
  for (Index done = 0; done <= backward; ++done) {
    const Range states = band(done);
    for (Index state = states.begin; state < states.end; ++state) {
      bool is_by_backward = done > 0 && band(done - 1).contains(state);
      if (is_by_backward) clocks[state] = after(clocks[state], 1, done - 1);
      if (state > states.begin) {
        const Clock other = after(clocks[state - 1], 0, state - 1);
        is_by_backward = is_by_backward && clocks[state].rating() <= other.rating();
        if (!is_by_backward) clocks[state] = other;
      }
      by_backward[done].push_back(is_by_backward);
    }
  }

  std::vector<int> turns;
  for (std::array done = {forward, backward}; done[0] + done[1] > 0; --done[turns.back()]) {
    turns.push_back(by_backward[done[1]][done[0] - band(done[1]).begin] ? 1 : 0);
  }
  std::ranges::reverse(turns);
  return turns;
}

}  // namespace

Weave weave(const PassPair& own, const PassPair& leader, const Layout& layout,
            const Machine& machine) {
  const std::array<TimedPass, 2> led = {
      {{leader.forward, layout, machine}, {leader.backward, layout, machine}}};
  const std::array strands = {strands_of(own.forward), strands_of(own.backward)};
  std::array<std::size_t, 2> leaders_next{};
  std::array<std::size_t, 2> next{};
  Weave turns;
  const auto has_more = [&](int pass) { return next[pass] < strands[pass].size(); };
  const auto take_turn = [&](int pass) {
    const Strand& strand = strands[pass][next[pass]++];
    turns.push_back({pass == 0, strand.steps});
    return strand.starts_transfers;
  };
  // A rank starts transfers only in the turns in which the leader does.
  for (const int pass : fastest_turns(led)) {
    if (led[pass].strands[leaders_next[pass]++].starts_transfers) {
      for (bool has_started = false; has_more(pass) && !has_started;) has_started = take_turn(pass);
    } else if (has_more(pass) && !strands[pass][next[pass]].starts_transfers) {
      take_turn(pass);
    }
  }
  for (const int pass : {0, 1}) {
    while (has_more(pass)) take_turn(pass);
  }
  return turns;
}

}  // namespace plait
