#include "parallel/pipeline/orders.h"

#include <algorithm>
#include <deque>

#include <fmt/format.h>

#include "core/range.h"

namespace plait {
namespace {

using Kind = Action::Kind;

// Interleaved 1F1B sends micro-batches through a rank's chunks in rounds. Each has at least one for
// each pipeline rank, and the remainder is spread over the rounds: 10 on 4 ranks go as 5 + 5.
int count_rounds(const Layout& layout, int micro_batches) {
  return std::max(1, micro_batches / layout.pipeline);
}

int largest_round(const Layout& layout, int micro_batches) {
  return divide_up(micro_batches, count_rounds(layout, micro_batches));
}

// One rank's forward passes in their order, or its backward passes in theirs.
std::vector<Action> passes(Kind kind, const Layout& layout, int rank, int micro_batches) {
  const int rounds = count_rounds(layout, micro_batches);
  std::vector<Action> actions;
  for (int round = 0; round < rounds; ++round) {
    const Range batches = shard_of(micro_batches, rounds, round);
    for (int turn = 0; turn < layout.chunks; ++turn) {
      const int chunk = kind == Kind::forward ? turn : layout.chunks - 1 - turn;
      for (int batch = batches.begin; batch < batches.end; ++batch) {
        actions.push_back({kind, chunk * layout.pipeline + rank, batch});
      }
    }
  }
  return actions;
}

// How far a rank's forward passes run ahead of its backward passes.
int warm_up(const Layout& layout, int rank, int micro_batches, bool weaves) {
  const int later_ranks = layout.pipeline - 1 - rank;
  if (layout.order == PipelineOrder::gpipe) return micro_batches * layout.chunks;
  if (layout.chunks == 1 && !weaves) return later_ranks;
  return (layout.chunks - 1) * largest_round(layout, micro_batches) + 2 * later_ranks +
         (weaves ? 1 : 0);
}

std::vector<Action> alternate(const std::vector<Action>& forward,
                              const std::vector<Action>& backward, int ahead, bool weaves) {
  const int count = static_cast<int>(forward.size());
  std::vector<Action> actions;
  for (int turn = 0; turn < count + ahead; ++turn) {
    const bool is_pair = weaves && turn < count && turn >= ahead;
    if (turn < count && !is_pair) actions.push_back(forward[turn]);
    if (turn >= ahead) actions.push_back(backward[turn - ahead]);
    if (!is_pair) continue;
    actions.back().forward_stage = forward[turn].stage;
    actions.back().forward_micro_batch = forward[turn].micro_batch;
  }
  return actions;
}

// Puts weight gradients off by `delay` micro-batches. They then fill the time that a rank would
// spend waiting for the earlier ranks to finish (Qi et al., 2023, schedule H1).
std::vector<Action> with_weight_passes(const std::vector<Action>& actions, std::size_t delay) {
  std::vector<Action> result;
  std::deque<Action> due;
  for (const Action& action : actions) {
    result.push_back(action);
    if (action.kind != Kind::backward) continue;
    due.push_back({Kind::weight_backward, action.stage, action.micro_batch});
    for (; due.size() > delay; due.pop_front()) result.push_back(due.front());
  }
  result.insert(result.end(), due.begin(), due.end());
  return result;
}

}  // namespace

std::vector<Action> Action::passes() const {
  if (!is_woven()) return {*this};
  return {{Kind::forward, forward_stage, forward_micro_batch}, {kind, stage, micro_batch}};
}

Action Action::counterpart() const {
  switch (kind) {
    case Kind::send_activations: return {Kind::receive_activations, stage + 1, micro_batch};
    case Kind::receive_activations: return {Kind::send_activations, stage - 1, micro_batch};
    case Kind::send_gradients: return {Kind::receive_gradients, stage - 1, micro_batch};
    case Kind::receive_gradients: return {Kind::send_gradients, stage + 1, micro_batch};
    default: return *this;
  }
}

std::string to_string(const Action& action) {
  if (action.is_woven()) {
    return to_string(action.passes()[0]) + ", woven with the " + to_string(action.passes()[1]);
  }
  constexpr const char* names[] = {"forward",         "backward",           "weight backward",
                                   "activation send", "activation receive", "gradient send",
                                   "gradient receive"};
  return fmt::format("{} of stage {}, micro-batch {}", names[static_cast<int>(action.kind)],
                     action.stage, action.micro_batch);
}

ActionLists training_order(const Layout& layout, int micro_batches, bool weaves) {
  ActionLists lists = evaluation_order(layout, micro_batches);
  for (int rank = 0; rank < layout.pipeline; ++rank) {
    lists[rank] = alternate(lists[rank], passes(Kind::backward, layout, rank, micro_batches),
                            warm_up(layout, rank, micro_batches, weaves), weaves);
    if (layout.order == PipelineOrder::zero_bubble) {
      lists[rank] = with_weight_passes(lists[rank], rank);
    }
  }
  return lists;
}

ActionLists evaluation_order(const Layout& layout, int micro_batches) {
  ActionLists lists(layout.pipeline);
  for (int rank = 0; rank < layout.pipeline; ++rank) {
    lists[rank] = passes(Kind::forward, layout, rank, micro_batches);
  }
  return lists;
}

int filling_micro_batches(const Layout& layout, int micro_batches, bool weaves) {
  const auto fills_alike = [&](int few) {
    return layout.chunks == 1 || largest_round(layout, few) == largest_round(layout, micro_batches);
  };
  int few = std::min(micro_batches, std::max(4, (weaves ? 3 : 2) * layout.pipeline));
  while (!fills_alike(few)) ++few;
  return few;
}

}  // namespace plait
