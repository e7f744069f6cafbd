// Random combinations of everything, each against one rank.

#include <gtest/gtest.h>

#include "core/error.h"
#include "core/graph/print.h"
#include "tests/layouts/draws.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

TEST(Property, AnyCombinationMatchesOneRank) {
  for (int draw = 0; draw < draws(90); ++draw) {
    Dice dice(draw);
    const Layout layout = draw % 3 == 2 ? draw_sparse_layout(dice) : draw_layout(dice);
    const ModelRequest request = draw_model(dice, layout);
    Trial trial =
        draw_recipe(draw, draw_fine_tuning(draw, draw_trial(dice, layout, request)), request);
    trial.workload.options = {
        .attention = {.flash = dice.flip(), .recompute = dice.flip(), .causal_mask = dice.flip()},
        .grain = dice.pick({1, 5, 8, 64}),
        .between_blocks = dice.pick({Sync::replicated, Sync::sequence}),
        .recompute = dice.pick({0.0, 0.5, 1.0})};
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "")
        << "draw " << draw << ": " << *request.type << ", " << describe(trial.workload);
  }
}

TEST(Property, AnyScheduleIsRefusedOrRight) {
  int accepted = 0;
  for (int draw = 0; draw < draws(150); ++draw) {
    Dice dice(draw);
    const Layout layout = draw % 3 == 2 ? draw_sparse_layout(dice) : draw_layout(dice);
    const ModelRequest request = draw_model(dice, layout);
    Trial trial =
        draw_recipe(draw, draw_fine_tuning(draw, draw_trial(dice, layout, request)), request);
    trial.workload.schedule = draw_schedule(draw);
    try {
      training_graph(trial.workload);
    } catch (const InputError&) {
      continue;
    }
    ++accepted;
    EXPECT_EQ(differences_from_one_rank(trial, world().group()), "")
        << "draw " << draw << ": " << describe(trial.workload) << "\n"
        << to_string(training_graph(trial.workload));
  }
  EXPECT_GT(accepted, draws(150) / 8);
}

}  // namespace
}  // namespace plait::testing
