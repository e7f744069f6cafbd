#pragma once

// The exact mode's two property tests, for any kind of device.

#include <array>

#include "tests/layouts/draws.h"

namespace plait::testing {

struct ExactDevice {
  // Any two that it draws are of one kind.
  std::function<decltype(Trial::open_device)(Dice&)> draw;
  exact::LeafSize leaf_size = exact::LeafSize::fine;
  std::array<int, 3> sequences = {11, 260, 530};  // Where that would be slow, the last is left out.
  int most_samples = 12;
  bool for_tensor_cores = false;  // Only bf16 is drawn, with heads that are whole vectors.
  int long_draws_from = 30;       // From there on, every twentieth draw has 100 steps.
};

Trial exact_trial(const ModelRequest& request, int global_batch = 4, int sequence = 11);
// One rank, with the whole batch at once: with the schedule, or as the baseline of `parity`.
TrialResult on_one_rank_exactly(Trial trial, bool as_baseline);

// Collective. A drawn model starts on one drawn layout and resumes on another. It must have one
// rank's bits.
void expect_one_ranks_bits_across_a_resume(int draw, const ExactDevice& device);
// Collective. The same for a drawn schedule, without the resume. False if it is refused.
bool expect_one_ranks_bits_if_accepted(int draw, const ExactDevice& device);

}  // namespace plait::testing
