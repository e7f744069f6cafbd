// Random combinations with more than one rank along every axis, each against one rank.

#include <gtest/gtest.h>

#include "tests/layouts/draws.h"

namespace plait::testing {
namespace {

TEST(FiveAxes, AnyCombinationMatchesOneRankInBothModes) {
  for (int draw = 0; draw < draws(8); ++draw) {
    Dice dice(draw);
    Layout layout{.data = 2,
                  .pipeline = 2,
                  .tensor = 2,
                  .zero = draw / 2 % 4,
                  .order = static_cast<PipelineOrder>(dice.from(0, 3)),
                  .context = 2,
                  .expert = dice.pick({2, 4})};
    if (layout.order == PipelineOrder::interleaved) layout.chunks = 2;
    const bool exact = draw % 2 == 1;
    ModelRequest request = draw_model(dice, layout);
    request["mlp_hidden"] = dice.from(25, 60);
    // In the exact mode, each context rank needs a leaf of tokens.
    Trial trial = on_layout(make_trial(request, dice.pick({2, 4, 6}), exact ? 260 : 11), layout, 1);
    trial = draw_transfers(draw, draw_recipe(draw, draw_fine_tuning(draw, trial), request));
    trial.steps = 2;
    trial.workload.summation.is_exact = exact;
    trial.workload.options = {.attention = {.flash = dice.flip()},
                              .grain = dice.pick({1, 8}),
                              .between_blocks = dice.pick({Sync::replicated, Sync::sequence}),
                              .recompute = dice.pick({0.0, 0.5, 1.0})};
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "")
        << "draw " << draw << ": " << *request.type << ", " << describe(trial.workload);
  }
}

TEST(FiveAxes, SixteenExpertRanksMatchOneInBothModes) {
  for (int draw = 0; draw < draws(4); ++draw) {
    Dice dice(draw);
    ModelRequest request = small_model("qwen3_moe", 0.1);
    request["experts"] = dice.from(16, 35);
    request["experts_per_token"] = dice.from(1, 4);
    Trial trial =
        on_layout(make_trial(request, 32), {.data = 16, .zero = draw % 4, .expert = 16}, 1);
    trial.steps = 2;
    trial.workload.summation.is_exact = draw % 2 == 1;
    trial.workload.dispatch = Dispatch::all_to_all;
    trial.workload.overlap = true;
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "") << describe(trial.workload);
  }
}

}  // namespace
}  // namespace plait::testing
