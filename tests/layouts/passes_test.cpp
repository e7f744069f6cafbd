// What spares passes over memory changes no result.

#include <gtest/gtest.h>

#include "tests/layouts/harness/trial.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

ModelRequest qwen3() {
  ModelRequest request = small_model("qwen3", 0.1);
  request["kv_heads"] = 3;
  request["head_size"] = 4;
  request["mlp_hidden"] = 27;
  return request;
}

TEST(Passes, AdaptersThatJoinTheirLayersProductsGiveWhatSeparateOnesDo) {
  int turn = 0;
  for (const Layout& layout :
       {Layout{},
        {.tensor = 2},
        {.data = 2, .pipeline = 2, .tensor = 2, .zero = 3, .order = PipelineOrder::zero_bubble},
        {.tensor = 2, .zero = 3, .context = 2}}) {
    for (const float dropout : {0.0F, 0.2F}) {
      // With dropout, some parts of a weight have no adapter.
      const auto is_wanted = [&] { return dropout == 0 || ++turn % 3 > 0; };
      Trial trial = with_adapters(make_trial(qwen3(), 4, /*sequence=*/91), {3, 2.5F, dropout},
                                  /*by_part=*/true, is_wanted);
      const TrialResult separate = run_trial(on_one_rank(trial), world().group());
      trial.workload.tuning.fast_adapters = true;
      trial.workload.options.recompute = 0.5;
      trial.workload.options.between_blocks = layout.zero > 0 ? Sync::sequence : Sync::replicated;
      EXPECT_EQ(differences(separate, run_trial(on_layout(trial, layout, 2), world().group())), "")
          << describe(trial.workload);
    }
  }
}

// A checkpoint on one of the norms keeps them apart from the rotation.
TEST(Passes, QkNormHasTheSameBitsWithItsRotationAsWithout) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    Trial trial = make_trial(qwen3());
    trial.steps = 2;
    trial.workload.summation.is_exact = true;
    trial.workload.precision = precision;
    const std::size_t fused_nodes = training_graph(trial.workload).nodes.size();
    const TrialResult fused = run_trial(trial, world().group());
    trial.workload.schedule = [](Schedule& s, const ScheduleOptions& options) {
      schedule_decoder(s, options);
      s["**.qk_norm.keys"].checkpoint();
    };
    EXPECT_GT(training_graph(trial.workload).nodes.size(), fused_nodes);
    EXPECT_EQ(exact_differences(fused, run_trial(trial, world().group())), "");
  }
}

}  // namespace
}  // namespace plait::testing
