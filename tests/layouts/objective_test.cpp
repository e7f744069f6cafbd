// Users' objectives, on every layout.

#include <gmock/gmock.h>

#include "tests/layouts/exact_draws.h"
#include "tests/layouts/objectives.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

// Samples with unequal numbers of records and of counted tokens, and one with none of either.
Trial on_records(Trial trial, const Objective& objective) {
  const int sequence = trial.workload.sequence;
  trial.workload.objective = objective;
  trial.workload.has_documents = true;
  trial.workload.counts_every_token = false;
  trial.document_length = sequence / 4;
  trial.counted_tokens = {sequence, sequence / 2, 0, sequence - 1};
  trial.lengths = {sequence, sequence, 0, sequence};
  trial.steps = 2;
  return trial;
}

class Objectives : public ::testing::TestWithParam<const Objective*> {};

TEST_P(Objectives, MatchOneRank) {
  Trial trial = on_records(make_trial(small_model("llama", 0.1), 4, 17), *GetParam());
  trial.workload.model = with_capped_logits(trial.workload.model);
  trial.workload.tuning.loss_rows = 7;
  int draw = 0;
  for (const Layout& layout :
       {Layout{.data = 2, .pipeline = 2, .tensor = 2, .zero = 3},
        {.data = 4, .tensor = 2, .zero = 1},
        {.tensor = 2, .context = 3},
        {.pipeline = 3, .order = PipelineOrder::zero_bubble, .context = 2}}) {
    trial.workload.options.between_blocks = ++draw % 2 == 0 ? Sync::replicated : Sync::sequence;
    trial.workload.options.recompute = draw > 2 ? 1 : 0;
    EXPECT_EQ(differences_from_one_rank(on_layout(trial, layout, 1), world().group()), "")
        << describe(on_layout(trial, layout, 1).workload);
  }
}

TEST_P(Objectives, HaveOneRanksBitsInTheExactMode) {
  ModelRequest request = small_model("mixtral", 0.1);
  request.fields["layers"] = 2;
  Trial trial = on_records(exact_trial(request, 4, 260), with_balance_loss(*GetParam(), 0.1F));
  trial.workload.options.between_blocks = Sync::sequence;
  for (const DType precision : {DType::f32, DType::bf16}) {
    trial.workload.precision = precision;
    const TrialResult expected = on_one_rank_exactly(trial, /*as_baseline=*/true);
    for (const Layout& layout : {Layout{.data = 2, .pipeline = 2, .tensor = 2, .zero = 3},
                                 {.tensor = 2, .context = 2, .expert = 2}}) {
      const TrialResult actual = run_trial(on_layout(trial, layout, 1), world().group());
      EXPECT_EQ(exact_differences(expected, actual), "") << name_of(precision);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Objectives,
                         ::testing::Values(&lookahead, &contrast, &last_token, &focal),
                         [](const auto& test) { return test.param->name; });

TEST(Objective, AnAdapterOnTheHeadMatchesOneRank) {
  for (const float dropout : {0.0F, 0.2F}) {
    for (const bool fast : {false, true}) {
      Trial trial = on_records(make_trial(small_model("llama", 0), 4, 60), contrast);
      trial = with_adapters(trial, {.rank = 3, .scale = 2, .dropout = dropout}, /*by_part=*/false);
      ASSERT_EQ(trial.workload.lora.adapters.back().weight, "head.weight");
      trial.workload.tuning.fast_adapters = fast;
      trial.workload.tuning.loss_rows = 50;
      EXPECT_EQ(
          differences_from_one_rank(on_layout(trial, {.data = 2, .tensor = 2}, 2), world().group()),
          "");
    }
  }
}

}  // namespace
}  // namespace plait::testing
