// The layout never changes the result. Runs on 8 ranks.

#include <cmath>

#include <gmock/gmock.h>

#include "kernels/registry.h"
#include "tests/layouts/harness/faults.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;
using enum PipelineOrder;

ProcessGroup& ranks() { return world().group(); }

// Compares variants of a trial with one run of it on one rank.
class Baseline {
 public:
  explicit Baseline(const Trial& trial) : expected_(run_trial(on_one_rank(trial), ranks())) {}

  void expect_match(const Trial& trial) const {
    EXPECT_EQ(differences(expected_, run_trial(trial, ranks())), "") << describe(trial.workload);
  }
  void expect_mismatch(const Trial& trial, const std::string& line) const {
    const std::string found = differences(expected_, run_trial(trial, ranks()));
    if (ranks().rank() == 0) {
      EXPECT_THAT(found, HasSubstr(line));
    }
  }

 private:
  TrialResult expected_;
};

Trial small_trial(const std::string& type = "gpt_neo") {
  Trial trial = make_trial(small_model(type, 0.1));
  trial.steps = 3;
  return trial;
}

class EveryLayout : public ::testing::TestWithParam<double> {};

TEST_P(EveryLayout, MatchesOneRankOverFifteenSteps) {
  for (int data = 1; data <= 8; ++data) {
    Trial trial = make_trial(awkward_model("gpt_neo", GetParam()), 6 * data);
    trial.steps = 15;
    const Baseline baseline(trial);
    for (int pipeline = 1; data * pipeline <= 8; ++pipeline) {
      for (int tensor = 1; data * pipeline * tensor <= 8; ++tensor) {
        baseline.expect_match(on_layout(trial, {data, pipeline, tensor}, pipeline > 1 ? 3 : 6));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Dropout, EveryLayout, ::testing::Values(0.0, 0.1));

TEST(Layouts, GrainAndMicroBatchDoNotMatter) {
  Trial trial = small_trial("gpt2");
  trial.steps = 15;
  const Baseline baseline(trial);
  for (const auto& [grain, micro_batch] : {std::pair{1, 1}, {8, 2}, {13, 3}, {1000, 6}}) {
    trial.workload.options.grain = grain;
    baseline.expect_match(on_layout(trial, {.pipeline = 2, .tensor = 3}, micro_batch));
  }
}

TEST(Layouts, AttentionOptionsDoNotMatter) {
  Trial trial = small_trial();
  trial.steps = 15;
  const Baseline baseline(trial);
  for (int bits = 0; bits < 8; ++bits) {
    trial.workload.options.attention = {
        .flash = (bits & 1) != 0, .recompute = (bits & 2) != 0, .causal_mask = (bits & 4) != 0};
    baseline.expect_match(on_layout(trial, {.tensor = 2}, 3));
  }
}

TEST(Layouts, EveryOrderMatchesWithAnyNumberOfMicroBatches) {
  Trial trial = make_trial(awkward_model("gpt2", 0.1), 7);
  const Baseline baseline(trial);
  for (const int micro_batch : {1, 2, 7}) {
    for (const PipelineOrder order : {gpipe, one_f_one_b, interleaved, zero_bubble}) {
      const int chunks = order == interleaved ? 3 : 1;
      baseline.expect_match(
          on_layout(trial, {.pipeline = 3, .order = order, .chunks = chunks}, micro_batch));
    }
  }
}

TEST(Layouts, ALoopOverManyMicroBatchesMatches) {
  Trial trial = make_trial(small_model("gpt2", 0.1), 2 * 101);
  trial.steps = 2;
  trial.workload.sequence = 3;
  const Baseline baseline(trial);
  for (const Layout& layout :
       {Layout{2, 1, 2, 0}, Layout{2, 1, 1, 2}, Layout{2, 4, 1, 1}, Layout{2, 2, 2, 3},
        Layout{2, 3, 1, 2, zero_bubble}, Layout{2, 2, 1, 3, interleaved, 3},
        Layout{1, 3, 2, 0, interleaved, 2}}) {
    const Trial looped = on_layout(trial, layout, 1);
    const Program program = compile_training(looped.workload, ranks().rank() % layout.ranks());
    for (const Routine routine : {Routine::gradients, Routine::evaluate}) {
      EXPECT_GT(program.loop(routine).turns, 1) << describe(looped.workload);
    }
    baseline.expect_match(looped);
  }
}

TEST(Layouts, SequencesOfSeveralAttentionTilesMatchOnTwoThreads) {
  for (const char* type : {"gpt_neo", "llama"}) {
    ModelRequest request = small_model(type, 0.1);
    request["layers"] = 2;
    request["head_size"] = 6;
    request["max_positions"] = 300;
    if (request.has("window")) request["window"] = 150;
    Trial trial = make_trial(request, 2);
    trial.workload.sequence = 300;
    const Baseline baseline(trial);
    trial.open_device = [] { return open_device("cpu", {.threads = 2}); };
    trial.workload.options.between_blocks = Sync::sequence;
    baseline.expect_match(on_layout(trial, {.pipeline = 2, .tensor = 2}, 1));
  }
}

TEST(Layouts, ZeroStagesAgreeWithAndWithoutAccumulation) {
  Trial trial = small_trial();
  trial.workload.global_batch = 24;
  trial.workload.optimizer.clip_norm = 0.01;
  const Baseline baseline(trial);
  for (int zero = 0; zero <= 3; ++zero) {
    for (const int data : {2, 3}) {
      baseline.expect_match(on_layout(trial, {.data = data, .zero = zero}, 24 / data));
      baseline.expect_match(on_layout(trial, {.data = data, .zero = zero}, 6 / data));
    }
  }
}

TEST(Layouts, TiedWeightsStayBitEqualAcrossStages) {
  const Trial trial = small_trial();
  const Baseline baseline(trial);
  for (int zero = 0; zero <= 3; ++zero) {
    baseline.expect_match(on_layout(trial, {2, 2, 2, zero}, 1));
    baseline.expect_match(on_layout(trial, {2, 3, 1, zero}, 1));
  }
}

TEST(Layouts, HeadsNeedNotDivide) {
  const auto expect_match = [](int heads, int kv_heads, const Layout& layout) {
    ModelRequest request = small_model("llama", 0.1);
    request["heads"] = heads;
    request["kv_heads"] = kv_heads;
    request["hidden"] = 4 * heads;
    Trial trial = on_layout(make_trial(request), layout, 3);
    trial.steps = 3;
    EXPECT_EQ(differences_from_one_rank(trial, ranks()), "") << describe(trial.workload);
  };
  expect_match(7, 7, {.tensor = 4});
  expect_match(6, 2, {.tensor = 3});
  expect_match(6, 2, {.tensor = 4});
  expect_match(6, 2, {.data = 2, .tensor = 3, .zero = 3});
  expect_match(6, 1, {.data = 2, .tensor = 4, .zero = 1});
}

TEST(Layouts, SequenceParallelismNeedsNoDivisibleSequence) {
  Trial trial = small_trial();
  trial.workload.options.between_blocks = Sync::sequence;
  Baseline(trial).expect_match(on_layout(trial, {.pipeline = 2, .tensor = 4}, 1));
  trial.workload.sequence = 3;  // Leaves one rank no token at all.
  Baseline(trial).expect_match(on_layout(trial, {.pipeline = 2, .tensor = 4}, 1));
}

TEST(Layouts, ParallelBlocksMatchWithOneReduction) {
  Trial trial = small_trial("gptj");
  const Baseline baseline(trial);
  for (const Sync sync : {Sync::replicated, Sync::sequence}) {
    trial.workload.options.between_blocks = sync;
    trial.workload.options.recompute = sync == Sync::sequence ? 0.5 : 0;
    baseline.expect_match(on_layout(trial, {.tensor = 3}, 2));
    baseline.expect_match(on_layout(trial, {2, 2, 2, 3, zero_bubble}, 1));
  }
}

// Nothing clears a gradient, so one that no kernel writes, or that only some write first, could
// keep what was there.
TEST(Layouts, UnusedAndTiedParametersStartEachStepFromZero) {
  Trial trial = small_trial();
  trial.workload.schedule = [](Schedule&, const ScheduleOptions&) {};
  trial.workload.model = [](const Scope& scope, Value ids) {
    Value x = scope.call("tokens", Embedding{101, 12}, ids);
    scope.call("block.0.unused", Linear{12}, x);
    x = scope.call("block.0.first", Linear{12}, x);
    x = activate(x, Activation::silu);
    x = scope.call("block.0.second", Linear{.outputs = 12, .tied_to = "block.0.first.weight"}, x);
    return scope.call("head", Linear{101}, activate(x, Activation::gelu));
  };
  const Baseline baseline(trial);
  for (int zero = 0; zero <= 3; ++zero) {
    const Trial sharded = on_layout(trial, {.data = 2, .zero = zero}, 1);
    baseline.expect_match(sharded);
    const TrialResult result = run_trial(sharded, ranks());
    if (result.steps.empty()) continue;
    const char* bias = "block.0.unused.bias";
    EXPECT_EQ(result.final_weights.at(bias), result.initial_weights.at(bias));
  }
}

TEST(Layouts, LossIsTheMeanOverTokensNotOverMicroBatches) {
  Trial trial = small_trial();
  trial.workload.global_batch = 4;
  trial.counted_tokens = {1, 11, 0, 6};
  const Baseline baseline(trial);
  baseline.expect_match(on_layout(trial, {}, 1));
  baseline.expect_match(on_layout(trial, {4, 2, 1}, 1));
}

TEST(Layouts, BatchNeedNotFillTheRanks) {
  const Trial trial = small_trial();
  Baseline(trial).expect_match(on_layout(trial, {.data = 8, .zero = 3}, 1));
}

TEST(Layouts, ZeroHeadGivesTheUniformLoss) {
  Trial trial = make_trial(small_model("gpt2", 0));
  trial.weights = [](const Parameter& parameter, const Region& region, std::span<float> out) {
    Parameter changed = parameter;
    if (parameter.name == "tokens.weight") changed.deviation = 0;
    fresh_weights(1)(changed, region, out);
  };
  for (const int tensor : {2, 3, 4}) {
    for (const StepResult& step :
         run_trial(on_layout(trial, {.tensor = tensor}, 6), ranks()).steps) {
      EXPECT_NEAR(step.loss, std::log(101.0), 1e-6);
    }
  }
}

TEST(Layouts, NormCountsEachDistinctParameterOnce) {
  ModelRequest request = small_model("gpt_bigcode", 0);
  for (const Layout& layout : {Layout{2, 2, 2, 0}, {2, 2, 2, 2}, {1, 2, 4}, {7, 1, 1, 3}}) {
    const TrialResult result = run_trial(on_layout(make_trial(request), layout, 1), ranks());
    double squares = 0;
    for (const auto& [name, gradient] : result.gradients) {
      for (const float element : gradient) squares += static_cast<double>(element) * element;
    }
    for (const StepResult& step : result.steps) {
      EXPECT_NEAR(step.gradient_norm, std::sqrt(squares), 1e-5 * step.gradient_norm);
    }
  }
}

TEST(Layouts, Bf16FollowsFp32) {
  Trial trial = on_layout(make_trial(awkward_model("gpt_neo", 0.1), 12), {2, 2, 2, 3}, 3);
  trial.steps = 15;
  const TrialResult exact = run_trial(on_one_rank(trial), ranks());
  trial.workload.precision = DType::bf16;
  const TrialResult rounded = run_trial(trial, ranks());
  EXPECT_EQ(rounded.faults, "");
  for (std::size_t step = 0; step < exact.steps.size(); ++step) {
    EXPECT_NEAR(rounded.steps[step].loss, exact.steps[step].loss, 0.03);
    EXPECT_NE(rounded.steps[step].loss, exact.steps[step].loss);
  }
}

TEST(TheCheck, FailsOnSharedAndPerRankSeeds) {
  Trial trial = on_layout(small_trial(), {.tensor = 3}, 6);
  const Baseline baseline(trial);
  for (const DropoutSeeds seeds : {DropoutSeeds::shared, DropoutSeeds::per_rank}) {
    trial.workload.options.dropout_seeds = seeds;
    baseline.expect_mismatch(trial, "the gradient of blocks.2.attention.qkv.weight v");
  }
}

TEST(TheCheck, FailsOnAMissingReduction) {
  Trial trial = on_layout(small_trial(), {.data = 2}, 3);
  trial.tamper = [](Program& program) { drop_reduction(program, "data", 1); };
  Baseline(trial).expect_mismatch(trial, "the gradient of blocks.1.mlp.up.weight");
}

TEST(Seeds, OnlyAttentionDropoutDependsOnThem) {
  ModelRequest request = small_model("gpt2", 0.1);
  request["attention_dropout"] = 0.0;
  Trial trial = on_layout(make_trial(request), {.tensor = 3}, 2);
  trial.workload.options.between_blocks = Sync::sequence;
  const Baseline baseline(trial);
  for (const DropoutSeeds seeds : {DropoutSeeds::shared, DropoutSeeds::per_rank}) {
    trial.workload.options.dropout_seeds = seeds;
    baseline.expect_match(trial);
  }
}

}  // namespace
}  // namespace plait::testing
