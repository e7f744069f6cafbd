#include "parallel/pipeline/simulator.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"

namespace plait {
namespace {

using Kind = Action::Kind;

int last_stage_of(const ActionLists& lists) {
  int last = 0;
  for (const Action& action : lists.back()) last = std::max(last, action.stage);
  return last;
}

// The action whose result this one needs. A transfer's receiving end needs none.
std::optional<Action> prerequisite(const Action& action, int last_stage) {
  const Kind kind = action.kind;
  const int stage = action.stage;
  const int batch = action.micro_batch;
  if (kind == Kind::forward && stage > 0) return {{Kind::forward, stage - 1, batch}};
  if (kind == Kind::backward && stage < last_stage) return {{Kind::backward, stage + 1, batch}};
  if (kind == Kind::backward || kind == Kind::send_activations) {
    return {{Kind::forward, stage, batch}};
  }
  if (kind == Kind::weight_backward || kind == Kind::send_gradients) {
    return {{Kind::backward, stage, batch}};
  }
  return {};
}

}  // namespace

Timeline simulate(const ActionLists& lists, const std::function<double(const Action&)>& duration,
                  double hop) {
  const int last_stage = last_stage_of(lists);
  Timeline timeline(lists.size());
  const auto next = [&](std::size_t rank) {
    const std::size_t done = timeline[rank].size();
    return done < lists[rank].size() ? &lists[rank][done] : nullptr;
  };
  const auto clock = [&](std::size_t rank) {
    return timeline[rank].empty() ? 0 : timeline[rank].back().end;
  };
  std::vector<std::optional<double>> ends;  // Each is empty until its action has been played.
  const auto end_of = [&](const Action& action) -> std::optional<double>& {
    constexpr std::size_t kinds = static_cast<int>(Kind::receive_gradients) + 1;
    const std::size_t instance = action.micro_batch * (last_stage + 1UL) + action.stage;
    ends.resize(std::max(ends.size(), (instance + 1) * kinds));
    return ends[instance * kinds + static_cast<int>(action.kind)];
  };

  // A transfer is played, for both its ranks, when its sender advances.
  const auto advance = [&](std::size_t rank) {
    const Action* action = next(rank);
    if (action == nullptr || !(action->computes() || action->sends())) return false;

    double start = clock(rank);
    for (const Action& pass : action->passes()) {
      const std::optional<Action> needed = prerequisite(pass, last_stage);
      if (!needed) continue;
      const std::optional<double> done = end_of(*needed);
      if (!done) return false;
      start = std::max(start, *done + (needed->stage == pass.stage ? 0 : hop));
    }
    if (action->sends()) {
      const std::size_t peer = action->counterpart().stage % lists.size();
      if (next(peer) == nullptr || *next(peer) != action->counterpart()) return false;
      start = std::max(start, clock(peer));
      timeline[peer].push_back({*next(peer), start, start + duration(*action)});
    }
    timeline[rank].push_back({*action, start, start + duration(*action)});
    for (const Action& pass : action->passes()) end_of(pass) = clock(rank);
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t rank = 0; rank < lists.size(); ++rank) {
      while (advance(rank)) moved = true;
    }
  }

  std::string stuck;
  for (std::size_t rank = 0; rank < lists.size(); ++rank) {
    if (const Action* action = next(rank)) {
      stuck += fmt::format("\n  rank {} waits at the {}", rank, to_string(*action));
    }
  }
  if (!stuck.empty()) fail("the pipeline order deadlocks:{}", stuck);
  return timeline;
}

double idle_ratio(const Timeline& timeline) {
  double busy = 0;
  double end = 0;
  for (const auto& actions : timeline) {
    for (const TimedAction& timed : actions) {
      if (timed.action.computes()) busy += timed.end - timed.start;
      end = std::max(end, timed.end);
    }
  }
  return (end * timeline.size() - busy) / busy;
}

// All ranks' computations are put in one order, that of their ends in a simulation, and both ends
// of a transfer follow the computation that it carries. Each list is then a part of one global
// list, so no two ranks can wait for each other. A receive also lands before the computation that
// is under way when its data becomes ready, and overlaps with it.
ActionLists with_transfers(const ActionLists& computations) {
  const bool split = computations[0].back().kind == Kind::weight_backward;
  const auto typical = [split](const Action& action) {
    return (action.kind == Kind::backward && !split ? 2.0 : 1.0) + (action.is_woven() ? 1 : 0);
  };
  std::vector<TimedAction> all;
  for (const auto& actions : simulate(computations, typical)) {
    all.insert(all.end(), actions.begin(), actions.end());
  }
  std::ranges::stable_sort(all, {}, &TimedAction::end);

  const int last_stage = last_stage_of(computations);
  ActionLists lists(computations.size());
  const auto append = [&](const Action& action) {
    lists[action.stage % lists.size()].push_back(action);
  };
  const auto transfer = [&](const Action& send) {
    append(send);
    append(send.counterpart());
  };
  for (const TimedAction& timed : all) {
    append(timed.action);
    for (const Action& pass : timed.action.passes()) {
      if (pass.kind == Kind::forward && pass.stage < last_stage) {
        transfer({Kind::send_activations, pass.stage, pass.micro_batch});
      }
      if (pass.kind == Kind::backward && pass.stage > 0) {
        transfer({Kind::send_gradients, pass.stage, pass.micro_batch});
      }
    }
  }
  simulate(lists, typical);
  return lists;
}

}  // namespace plait
