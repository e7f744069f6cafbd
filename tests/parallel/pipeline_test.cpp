#include <gmock/gmock.h>

#include "core/error.h"
#include "parallel/pipeline/orders.h"
#include "parallel/pipeline/simulator.h"

namespace plait {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ThrowsMessage;
using Kind = Action::Kind;
using enum PipelineOrder;

// With a forward pass and each half of a backward pass costing the same, and free transfers.
double idle_with_equal_costs(const Layout& layout, int micro_batches) {
  return idle_ratio(simulate(training_order(layout, micro_batches), [&](const Action& action) {
    return action.kind == Kind::backward && layout.order != zero_bubble ? 2.0 : 1.0;
  }));
}

// The most micro-batches whose activations a rank holds at once.
int most_in_flight(const std::vector<Action>& actions, Kind releases) {
  int held = 0;
  int most = 0;
  for (const Action& action : actions) {
    if (action.kind == Kind::forward) most = std::max(most, ++held);
    if (action.kind == releases) --held;
  }
  return most;
}

TEST(Orders, NoneDeadlocksWithBlockingTransfers) {
  const std::pair<PipelineOrder, int> orders[] = {
      {gpipe, 1}, {one_f_one_b, 1}, {zero_bubble, 1}, {interleaved, 2}, {interleaved, 3}};
  for (const auto& [order, chunks] : orders) {
    for (int ranks = chunks > 1 ? 2 : 1; ranks <= 8; ++ranks) {
      for (int batches = 1; batches <= 16; ++batches) {
        const Layout layout{.pipeline = ranks, .order = order, .chunks = chunks};
        std::size_t actions = 0;
        for (const auto& timed : simulate(with_transfers(training_order(layout, batches)),
                                          [](const Action&) { return 1.0; })) {
          actions += timed.size();
        }
        const int passes = order == zero_bubble ? 3 : 2;
        EXPECT_EQ(actions, batches * (passes * layout.stages() + 4 * (layout.stages() - 1)));
        EXPECT_NO_THROW(with_transfers(evaluation_order(layout, batches)));
      }
    }
  }
}

TEST(Orders, WovenOnesDoEachPassOnceWithoutDeadlockAndIdleNoMore) {
  const std::pair<PipelineOrder, int> orders[] = {
      {one_f_one_b, 1}, {zero_bubble, 1}, {interleaved, 3}};
  for (const auto& [order, chunks] : orders) {
    for (int ranks = chunks > 1 ? 2 : 1; ranks <= 6; ++ranks) {
      for (int batches = 1; batches <= 18; ++batches) {
        const Layout layout{.pipeline = ranks, .order = order, .chunks = chunks};
        const ActionLists woven = training_order(layout, batches, /*weaves=*/true);
        EXPECT_NO_THROW(with_transfers(woven));
        for (int rank = 0; rank < ranks; ++rank) {
          std::vector<Action> passes;
          for (const Action& action : woven[rank])
            std::ranges::copy(action.passes(), std::back_inserter(passes));
          EXPECT_TRUE(std::ranges::is_permutation(passes, training_order(layout, batches)[rank]));
        }
        if (order == zero_bubble || batches % ranks != 0) continue;
        const auto duration = [](const Action& action) {
          return action.is_woven() ? 3.0 : action.kind == Kind::backward ? 2.0 : 1.0;
        };
        EXPECT_NEAR(idle_ratio(simulate(woven, duration)), (ranks - 1.0) / batches / chunks, 1e-12)
            << ranks << " ranks, " << batches << " micro-batches, " << chunks << " chunks";
      }
    }
  }
}

TEST(Orders, IdleTimeIsWhatThePapersDerive) {
  for (int ranks = 2; ranks <= 8; ++ranks) {
    for (const int batches : {ranks, 2 * ranks, 5 * ranks}) {
      const double bubble = (ranks - 1.0) / batches;
      const auto idle = [&](PipelineOrder order, int chunks) {
        return idle_with_equal_costs({.pipeline = ranks, .order = order, .chunks = chunks},
                                     batches);
      };
      EXPECT_DOUBLE_EQ(idle(gpipe, 1), bubble);
      EXPECT_DOUBLE_EQ(idle(one_f_one_b, 1), bubble);
      EXPECT_DOUBLE_EQ(idle(interleaved, 2), bubble / 2);
      EXPECT_DOUBLE_EQ(idle(interleaved, 3), bubble / 3);
      EXPECT_LE(idle(zero_bubble, 1), bubble / 3 + 1e-12);
    }
  }
}

TEST(Orders, OnlyGpipeHoldsEveryMicroBatch) {
  const auto first_rank = [](PipelineOrder order) {
    return training_order({.pipeline = 4, .order = order}, 16)[0];
  };
  EXPECT_EQ(most_in_flight(first_rank(gpipe), Kind::backward), 16);
  EXPECT_EQ(most_in_flight(first_rank(one_f_one_b), Kind::backward), 4);
  for (const auto& actions : training_order({.pipeline = 4, .order = zero_bubble}, 16)) {
    EXPECT_EQ(most_in_flight(actions, Kind::weight_backward), 4);
  }
}

TEST(Simulator, NamesWhereEachRankIsStuck) {
  // Both ranks send before they receive, which only buffering would let through.
  const ActionLists lists = {{{Kind::forward, 0, 0},
                              {Kind::send_activations, 0, 0},
                              {Kind::forward, 0, 1},
                              {Kind::send_activations, 0, 1},
                              {Kind::receive_gradients, 0, 0}},
                             {{Kind::receive_activations, 1, 0},
                              {Kind::forward, 1, 0},
                              {Kind::backward, 1, 0},
                              {Kind::send_gradients, 1, 0},
                              {Kind::receive_activations, 1, 1}}};
  EXPECT_THAT([&] { simulate(lists, [](const Action&) { return 1.0; }); },
              ThrowsMessage<RunError>(
                  AllOf(ContainsRegex("rank 0.*activation send.*stage 0, micro-batch 1"),
                        ContainsRegex("rank 1.*gradient send.*stage 1, micro-batch 0"))));
}

}  // namespace
}  // namespace plait
