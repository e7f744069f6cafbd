// Attention through the mock cuDNN, with so little workspace that it must be cut into slices.

#include "tests/cuda/gpu/attention_cases.h"
#include "tests/cuda/runtime/mock_test.h"

namespace plait::cuda {
namespace {

class Slices : public MockTest {
 protected:
  // A device whose workspace holds this many scores.
  static std::unique_ptr<Device> open_with_room_for(Index scores) {
    knobs() = {.memory = Index{64} << 20};
    knobs().cudnn_bytes_per_score = knobs().memory / 32 / scores;
    return open();
  }

  // The backward pass must agree with the reference and repeat exactly. Returns cuDNN's calls.
  static int backward_calls(const kernel::HeadLayout& layout, Index scores,
                            const kernel::Visibility& visibility = {}) {
    const auto device = open_with_room_for(scores);
    KernelCase test = plait::testing::packed_attention_cases("slices", layout, visibility).back();
    EXPECT_EQ(check_case(*device, test).failure, "");
    const int calls = knobs().cudnn_calls;
    EXPECT_TRUE(run_case(*device, test) == run_case(*device, test));
    return calls;
  }
};

// Two key-value heads of three query heads each. At this length, most slices' statistics are not
// aligned.
constexpr kernel::HeadLayout grouped = {4, 19, 19, /*heads=*/6, /*head_size=*/8, 0, /*group=*/3};
constexpr Index head_scores = Index{19} * 19;

TEST_F(Slices, AreTheLargestThatFitAndAgreeWithTheReference) {
  EXPECT_EQ(backward_calls(grouped, 24 * head_scores), 1);
  EXPECT_EQ(backward_calls(grouped, 23 * head_scores), 2);  // Pairs of samples.
  EXPECT_EQ(backward_calls(grouped, 6 * head_scores), 4);   // Samples.
  EXPECT_EQ(backward_calls(grouped, 5 * head_scores), 8);   // Groups.
  EXPECT_EQ(backward_calls(grouped, 2 * head_scores), 24);  // Heads.
}

TEST_F(Slices, OfSeveralHeadsOfAGroupAddUp) {
  EXPECT_EQ(backward_calls({2, 19, 19, 8, 8, 0, /*group=*/4}, 2 * head_scores), 8);
}

TEST_F(Slices, OfQueriesServeWhereOneHeadIsTooMuch) {
  constexpr kernel::HeadLayout layout = {1, 301, 301, 2, 8, 0, /*group=*/2};
  EXPECT_EQ(backward_calls(layout, Index{128} * 256), 2 * 3);
  // The last slice's first keys are out of the window.
  EXPECT_EQ(backward_calls(layout, Index{128} * 256, {.window = 50}), 2 * 3);
}

TEST_F(Slices, OfBidirectionalQueriesEachTakeAllTheKeys) {
  constexpr kernel::HeadLayout layout = {1, 301, 301, 2, 8, 0, /*group=*/2};
  EXPECT_EQ(backward_calls(layout, Index{128} * 301, {.causal = false}), 2 * 3);
  EXPECT_EQ(backward_calls(grouped, 2 * head_scores, {.causal = false}), 24);
}

// The check that a GPU gets at 65,536 tokens.
TEST_F(Slices, AgreeWithTheWhole) {
  constexpr Index tokens = 256;
  const auto sliced =
      plait::testing::attention_gradients(*open_with_room_for(128 * tokens), tokens);
  EXPECT_EQ(knobs().cudnn_calls, 1 + 2 * 2);
  const auto whole = open_cuda_device({.deterministic = false});
  plait::testing::expect_same_gradients(sliced,
                                        plait::testing::attention_gradients(*whole, tokens));
  EXPECT_EQ(knobs().cudnn_calls, 5 + 2);
}

TEST_F(Slices, GiveWayToOurKernelWhenNoneFits) { EXPECT_EQ(backward_calls(grouped, 100), 0); }

TEST_F(Slices, DrawMasksOfTheirOwnAndRedrawThemInTheBackwardPass) {
  constexpr Index head = Index{24} * 24;
  for (const auto& [scores, slices] : {std::pair{8 * head, 1}, {4 * head, 2}, {head, 8}}) {
    const auto device = open_with_room_for(scores);
    plait::testing::expect_sound_dropout(*device, {2, 24, 24, 4, 24, 0, /*group=*/2});
    // It runs both passes at two steps.
    EXPECT_EQ(knobs().cudnn_calls, 2 * 2 * slices);
  }
}

}  // namespace
}  // namespace plait::cuda
