#include <gmock/gmock.h>

#include "schedules/planning/fit.h"
#include "tests/layouts/harness/trial.h"
#include "tests/plugin/deferred/device.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

// Narrow, because the reference kernels are slow. The third step replays a capture.
Trial narrow_trial(const std::string& type, const Layout& layout) {
  ModelRequest model = awkward_model(type, 0.1);
  model["layers"] = std::max(2, layout.stages());
  model["hidden"] = 18;
  model["mlp_hidden"] = 20;
  Trial trial = on_layout(make_trial(model, 2 * layout.data), layout, 1);
  trial.steps = 3;
  return trial;
}

Trial on_deferred(Trial trial, deferred::Options options) {
  options.seed = options.seed * 8 + world().rank();
  trial.open_device = [options] { return deferred::open(options); };
  return trial;
}

void expect_the_cpus_result(const Trial& trial, std::uint64_t seed) {
  const TrialResult expected = run_trial(on_one_rank(trial), world().group());
  for (const bool own_communicator : {false, true}) {
    const Trial deferred = on_deferred(trial, {seed, own_communicator});
    EXPECT_EQ(differences(expected, run_trial(deferred, world().group())), "")
        << describe(trial.workload) << ", own communicator " << own_communicator;
  }
}

TEST(DeferredDevice, GivesTheCpusResultOnEveryLayout) {
  int number = 0;
  for (int data = 1; data <= 8; ++data) {
    for (int pipeline = 1; data * pipeline <= 8; ++pipeline) {
      for (int tensor = 1; data * pipeline * tensor <= 8; ++tensor, ++number) {
        expect_the_cpus_result(narrow_trial("gpt2", {data, pipeline, tensor, number % 4}), number);
      }
    }
  }
}

TEST(DeferredDevice, GivesItWithEveryOrderAndZeroStageAndWithRecomputation) {
  using enum PipelineOrder;
  int zero = 0;
  for (const PipelineOrder order : {gpipe, one_f_one_b, zero_bubble, interleaved}) {
    Trial trial = narrow_trial(zero % 2 == 0 ? "gpt_bigcode" : "llama",
                               {2, 2, 2, zero, order, order == interleaved ? 2 : 1});
    trial.workload.options.between_blocks = Sync::sequence;
    trial.workload.options.recompute = 0.5;
    trial.workload.options.attention.flash = zero < 2;
    trial.workload.overlap = zero % 2 == 1;
    expect_the_cpus_result(trial, zero++);
  }
}

TEST(DeferredDevice, GivesItOnContextAndExpertRanksWithMuon) {
  Trial trial =
      narrow_trial("qwen2_moe", {.data = 2, .tensor = 2, .zero = 3, .context = 2, .expert = 2});
  trial.workload.objective = with_balance_loss(Objective::causal, 0.1);
  trial.workload.optimizer.type = OptimizerType::muon;
  expect_the_cpus_result(trial, 1);
  trial.workload.overlap = true;
  for (const Dispatch dispatch : {Dispatch::all_to_all, Dispatch::gather_once}) {
    trial.workload.dispatch = dispatch;
    expect_the_cpus_result(trial, 2);
  }
}

TEST(DeferredDevice, HasTheSameBitsWithOffloadingUnlessACopyIsNotWaitedFor) {
  int seed = 0;
  for (const OptimizerType optimizer : {OptimizerType::adamw, OptimizerType::muon}) {
    for (const Layout& layout : {Layout{}, {2, 2, 2, 1}, {.data = 3, .zero = 3}}) {
      Trial trial = narrow_trial("llama", layout);
      trial.workload.summation.is_exact = true;
      trial.workload.optimizer.type = optimizer;
      const deferred::Options options = {static_cast<std::uint64_t>(++seed),
                                         /*own_communicator=*/true};
      const TrialResult expected = run_trial(on_deferred(trial, options), world().group());
      trial.workload.optimizer.offload = true;
      const auto found_with = [&](const deferred::Options& those) {
        return exact_differences(expected, run_trial(on_deferred(trial, those), world().group()));
      };
      EXPECT_EQ(found_with(options), "") << describe(trial.workload);
      if (layout.ranks() > 1) continue;
      for (const deferred::Options& fault :
           {deferred::Options{.compute_skips_waits = true}, {.others_skip_waits = true}}) {
        EXPECT_EQ(found_with(fault).empty(), world().rank() != 0);
      }
    }
  }
}

TEST(DeferredDevice, IsRefusedWhatItsHostHasNoRoomFor) {
  Workload workload =
      make_trial({.type = "gpt2", .fields = {{"layers", 1}, {"hidden", 512}, {"vocab", 70'000}}}, 1)
          .workload;
  workload.optimizer.offload = true;
  const std::unique_ptr<ProcessGroup> alone = world().group().split(world().rank(), "alone");
  EXPECT_THAT([&] { compile_to_fit(compile_training, workload, *deferred::open({}), *alone); },
              refuses("not enough memory", "optimizer.offload"));
}

TEST(DeferredDevice, ShowsAMissingEvent) {
  const Trial trial = narrow_trial("gpt2", {.data = 2, .zero = 1});
  const TrialResult expected = run_trial(on_one_rank(trial), world().group());
  for (const deferred::Options& fault :
       {deferred::Options{.compute_skips_waits = true}, {.others_skip_waits = true}}) {
    const std::string found =
        differences(expected, run_trial(on_deferred(trial, fault), world().group()));
    EXPECT_TRUE(world().rank() != 0 || !found.empty());
  }
}

}  // namespace
}  // namespace plait::testing
