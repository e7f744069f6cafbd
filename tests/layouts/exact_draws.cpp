#include "tests/layouts/exact_draws.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace plait::testing {
namespace {

int draw_sequence(Dice& dice, const ExactDevice& device, bool may_be_long) {
  return device.sequences[dice.from(0, may_be_long ? 2 : 1)];
}

Layout draw_layout_for(Dice& dice, int draw, const ExactDevice& device, int sequence) {
  const int leaves = Summation{true, device.leaf_size}.token_leaves(sequence).count(sequence);
  return (draw % 3 == 1 ? draw_sparse_layout : draw_layout)(dice, leaves);
}

ModelRequest draw_model_for(Dice& dice, const ExactDevice& device, const Layout& layout) {
  ModelRequest request = draw_model(dice, layout);
  if (device.for_tensor_cores) request["hidden"] = *request.get("heads") * 8;
  return request;
}

void draw_precision(Dice& dice, const ExactDevice& device, Workload& workload) {
  workload.precision = dice.pick({DType::f32, DType::bf16});
  if (device.for_tensor_cores) workload.precision = DType::bf16;
  workload.summation.leaf_size = device.leaf_size;
}

// Draws all that must not matter. The batch need not fill the last micro-batches.
Trial draw_placement(Dice& dice, const ExactDevice& device, Trial trial, const Layout& layout) {
  trial = on_layout(trial, layout, dice.from(1, 3));
  ScheduleOptions& options = trial.workload.options;
  options.grain = dice.pick({1, 5, 16, 64});
  options.between_blocks = dice.pick({Sync::replicated, Sync::sequence});
  options.recompute = dice.pick({0.0, 0.5, 1.0});
  trial.workload.tuning.loss_rows = dice.pick({7, 100, 1000});
  trial.workload.tuning.widens_nf4 = options.grain > 5;
  trial.workload.optimizer.offload = trial.workload.micro_batch != 2;
  trial.open_device = device.draw(dice);
  return draw_transfers(Dice(dice).from(0, 1'000'000), trial);
}

}  // namespace

Trial exact_trial(const ModelRequest& request, int global_batch, int sequence) {
  Trial trial = make_trial(request, global_batch, sequence);
  trial.workload.summation.is_exact = true;
  trial.steps = 2;
  return trial;
}

TrialResult on_one_rank_exactly(Trial trial, bool as_baseline) {
  trial = on_layout(trial, {}, trial.workload.global_batch);
  trial.workload.inspection.as_baseline = as_baseline;
  return run_trial(trial, world().group());
}

void expect_one_ranks_bits_across_a_resume(int draw, const ExactDevice& device) {
  Dice dice(draw);
  const bool has_many_steps = draw >= device.long_draws_from && draw % 20 == 0;
  const int sequence = draw_sequence(dice, device, !has_many_steps);
  const Layout layouts[] = {draw_layout_for(dice, draw, device, sequence),
                            draw_layout_for(dice, draw, device, sequence)};
  Layout demanding = std::ranges::max(layouts, {}, &Layout::stages);
  demanding.expert = std::max(layouts[0].expert, layouts[1].expert);
  ModelRequest request = draw_model_for(dice, device, demanding);
  request["mlp_hidden"] = dice.from(0, 3) > 0 ? dice.from(25, 90) : dice.from(500, 600);
  const int samples = dice.from(2, std::min(device.most_samples, sequence > 256 ? 5 : 12));
  Trial trial = draw_fine_tuning(draw, exact_trial(request, samples, sequence));
  trial = draw_recipe(draw, trial, request);
  for (int& counted : trial.counted_tokens) counted = counted * sequence / 11;
  trial.document_length *= divide_up(sequence, 44);
  trial.steps = has_many_steps ? 100 : 2;
  draw_precision(dice, device, trial.workload);
  trial.workload.options.attention = {dice.flip(), dice.flip(), dice.flip(), dice.flip()};
  if (device.for_tensor_cores && draw % 4 < 3) trial.workload.options.attention = {};

  Trial first = draw_placement(dice, device, trial, layouts[0]);
  first.steps = dice.from(1, trial.steps - 1);
  const Trial second = draw_placement(dice, device, trial, layouts[1]);
  const bool as_baseline = dice.flip();
  trial.open_device = device.draw(dice);
  const TrialResult expected = on_one_rank_exactly(trial, as_baseline);
  EXPECT_EQ(exact_differences(expected, run_resumed(first, second, world().group())), "")
      << "draw " << draw << ": " << *request.type << " in " << name_of(trial.workload.precision)
      << ", " << sequence << " tokens\n"
      << describe(first.workload) << "\n"
      << describe(second.workload);
}

bool expect_one_ranks_bits_if_accepted(int draw, const ExactDevice& device) {
  Dice dice(draw);
  const int sequence = draw_sequence(dice, device, /*may_be_long=*/false);
  const Layout layout = draw_layout_for(dice, draw, device, sequence);
  Trial trial =
      draw_fine_tuning(draw, exact_trial(draw_model_for(dice, device, layout), 3, sequence));
  draw_precision(dice, device, trial.workload);
  trial.workload.schedule = draw_schedule(draw);
  const Trial split = draw_placement(dice, device, trial, layout);
  try {
    training_graph(split.workload);
  } catch (const InputError&) {
    return false;
  }
  trial.open_device = device.draw(dice);
  const TrialResult expected = on_one_rank_exactly(trial, /*as_baseline=*/true);
  EXPECT_EQ(exact_differences(expected, run_trial(split, world().group())), "")
      << "draw " << draw << ": " << describe(split.workload);
  return true;
}

}  // namespace plait::testing
