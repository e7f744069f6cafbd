#pragma once

// Random models and runs of the built-in families, for the property tests.

#include "tests/layouts/dice.h"
#include "tests/layouts/harness/trial.h"

namespace plait::testing {

// With dropout, and enough layers for the layout.
ModelRequest draw_model(Dice& dice, const Layout& layout);
// Whether transfers overlap, and how tokens reach their experts.
Trial draw_transfers(int seed, Trial trial);

Trial draw_trial(Dice& dice, const Layout& layout, const ModelRequest& request);
// What fine-tuning adds: adapters, packed documents, and tokens that do not count.
Trial draw_fine_tuning(int seed, Trial trial);
// Primitives thrown at modules without thought.
ScheduleFunction draw_schedule(int seed);

// The objective, the optimizer, the rate's course, the terms of the loss, and padding.
Trial draw_recipe(int seed, Trial trial, const ModelRequest& request);

}  // namespace plait::testing
