// The exact mode: no layout changes a bit. PLAIT_DRAWS=400 makes a long run, in which every
// twentieth draw has 100 steps.

#include <cmath>
#include <set>

#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/registry.h"
#include "models/model_types.h"
#include "schedules/checks.h"
#include "tests/layouts/exact_draws.h"
#include "tests/support/errors.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;

constexpr int quick_draws = 30;

const ExactDevice cpu = {[](Dice& dice) {
  const int threads = dice.pick({1, 1, 2, 3});
  return [threads, seed = dice.from(0, 1)] {
    // Those that come before the portable one are of one kind.
    const std::vector<std::string> usable = usable_cpu_instructions();
    const std::string& instructions =
        usable[seed == 1 && usable.size() > 2 ? usable.size() - 2 : 0];
    return open_cpu_device({.threads = threads, .exact = true}, {instructions, ""});
  };
}};

TEST(Exact, AnyCombinationAndAnyResumeHasOneRanksBits) {
  for (int draw = 0; draw < draws(quick_draws); ++draw) {
    expect_one_ranks_bits_across_a_resume(draw, cpu);
  }
}

TEST(Exact, AnyScheduleIsRefusedOrHasOneRanksBits) {
  int accepted = 0;
  const int count = draws(2 * quick_draws);
  for (int draw = 0; draw < count; ++draw) accepted += expect_one_ranks_bits_if_accepted(draw, cpu);
  EXPECT_GT(accepted, count / 8);
}

TEST(Exact, EachOfEightRanksGetsACoarseLeafOfWholeSteps) {
  const auto leaf = [](Index features) {
    return Summation{true, exact::LeafSize::coarse}.feature_leaf(features);
  };
  EXPECT_EQ(leaf(768), 64);
  EXPECT_EQ(leaf(3072), 384);
  EXPECT_EQ(leaf(8192), 512);
  EXPECT_EQ(leaf(14336), 448);
  for (Index features = 1024; features < 300'000; features += 37) {
    ASSERT_TRUE(leaf(features) % 64 == 0 && leaf(features) <= kernel::Matmul::largest_leaf &&
                8 * leaf(features) <= features &&
                leaf(features) >= Summation{.is_exact = true}.feature_leaf(features))
        << features;
  }
}

TEST(Exact, CoarseLeavesGiveOneRanksBitsOrPointToFineOnes) {
  ModelRequest request = small_model("llama", 0.1);
  request["mlp_hidden"] = 1100;
  Trial trial = exact_trial(request, 2, 530);
  const TrialResult fine = on_one_rank_exactly(trial, /*as_baseline=*/false);
  trial.workload.summation.leaf_size = exact::LeafSize::coarse;
  const TrialResult expected = on_one_rank_exactly(trial, /*as_baseline=*/false);
  const Trial split = on_layout(trial, {.tensor = 3, .context = 2}, 1);
  EXPECT_EQ(exact_differences(expected, run_trial(split, world().group())), "");
  EXPECT_EQ(differences(expected, fine), "");
  EXPECT_TRUE(world().rank() > 0 || expected.state_hashes != fine.state_hashes);
  EXPECT_THAT([&] { training_graph(on_layout(trial, {.context = 3}, 1).workload); },
              refuses("2 or fewer", "train.fine_leaves"));
}

TEST(Exact, ASumThatNoOtherRankSharesIsNeverInt64) {
  for (const int tensor : {1, 2}) {
    Trial trial = on_layout(exact_trial(small_model("llama", 0)), {.tensor = tensor}, 2);
    trial.workload.tuning.loss_rows = 11;
    int as_int64 = 0;
    Program program = compile_training(trial.workload, 0);
    for (const Instruction& instruction : program[Routine::gradients]) {
      const auto* product = std::get_if<kernel::Matmul>(std::get_if<Kernel>(&instruction));
      as_int64 += product && !product->transpose_a && product->out.type == DType::i64 ? 1 : 0;
    }
    EXPECT_EQ(as_int64 > 0, tensor > 1);
  }
}

TEST(Exact, OneOrdinarySumIsNoticed) {
  for (const bool over_tokens : {false, true}) {
    Trial trial = exact_trial(small_model("gpt2", 0.1));
    // The first such product adds up all that its rank has in fp32, as in the ordinary mode.
    trial.tamper = [=](Program& program) {
      for (Instruction& instruction : program[Routine::gradients]) {
        auto* product = std::get_if<kernel::Matmul>(std::get_if<Kernel>(&instruction));
        if (product == nullptr || !product->grid || product->transpose_a != over_tokens) continue;
        product->leaves = {.size = kernel::Matmul::largest_leaf};
        return;
      }
    };
    const TrialResult expected = on_one_rank_exactly(trial, /*as_baseline=*/false);
    const TrialResult actual =
        run_trial(on_layout(trial, {.data = 2, .tensor = 2}, 2), world().group());
    EXPECT_EQ(differences(expected, actual), "");
    if (world().rank() == 0) {
      EXPECT_THAT(exact_differences(expected, actual), HasSubstr("the state's hashes differ"));
    }
  }
}

TEST(Exact, AgreesWithTheOrdinaryModeInEveryFamily) {
  std::set<std::string> seen;
  for (int draw = 0; draw < quick_draws || seen.size() < built_in_families().size(); ++draw) {
    Dice dice(draw);
    ModelRequest request = draw_model(dice, {});
    if (!seen.insert(*request.type).second && draw >= quick_draws) continue;
    // At the usual 0.02, a post-norm OPT's first queries have gradients of only some thousand steps
    // of the grid, which cannot be right to a ten-thousandth.
    request["init_std"] = 0.05;
    const Trial exact = draw_fine_tuning(draw, exact_trial(request));
    Trial ordinary = exact;
    ordinary.workload.summation.is_exact = false;
    EXPECT_EQ(differences(run_trial(ordinary, world().group()), run_trial(exact, world().group())),
              "")
        << "draw " << draw;
  }
}

// The reference device computes each kernel in double precision.
TEST(Exact, GradientsAreAsAccurateAsTheOrdinaryModes) {
  ModelRequest request = small_model("gpt2", 0);
  request["layers"] = 1;
  for (const int samples : {1, 150}) {
    Trial trial = make_trial(request, samples, /*sequence=*/16);
    trial.weights = fresh_weights(7);
    const TrialResult ordinary = run_trial(trial, world().group());
    trial.workload.summation.is_exact = true;
    const TrialResult exact = run_trial(trial, world().group());
    trial.workload.summation.is_exact = false;
    trial.open_device = [] { return open_device("reference", {}); };
    const TrialResult truth = run_trial(trial, world().group());
    for (const auto& [name, wanted] : truth.gradients) {
      const auto error = [&, name = name, wanted = wanted](const TrialResult& result) {
        double squares = 0;
        for (std::size_t i = 0; i < wanted.size(); ++i)
          squares += std::pow(result.gradients.at(name)[i] - wanted[i], 2);
        return std::sqrt(squares);
      };
      EXPECT_LT(error(exact), 2 * error(ordinary)) << name << " of " << samples;
    }
  }
}

TEST(Exact, AValueBeyondItsRangeSkipsTheStepOnEveryLayout) {
  // The first is too large for the sum that it enters. The second is in range, but its gradient is
  // not.
  for (const auto& [name, value] :
       {std::pair{"blocks.1.mlp.up.bias", 1e12F}, {"norm.weight", 1e9F}}) {
    Trial trial = exact_trial(small_model("gpt2", 0));
    trial.weights = [name = name, value = value](const Parameter& parameter, const Region& region,
                                                 std::span<float> out) {
      fresh_weights(7)(parameter, region, out);
      if (parameter.name == name && region.columns.end == parameter.columns) out.back() = value;
    };
    for (const Layout& layout :
         {Layout{}, Layout{.data = 2, .pipeline = 2, .tensor = 2, .zero = 3}}) {
      const TrialResult result = run_trial(on_layout(trial, layout, 1), world().group());
      for (const StepResult& step : result.steps) {
        EXPECT_TRUE(step.skipped && std::isnan(step.loss) && std::isnan(step.gradient_norm))
            << name;
      }
      EXPECT_TRUE(result.final_weights == result.initial_weights) << name;
    }
  }
}

TEST(Exact, TheHashSeesOneBitOfOneWeight) {
  Trial trial = exact_trial(small_model("gpt2", 0));
  trial.workload.optimizer.lr = 0;
  trial.weights = fresh_weights(7);
  const TrialResult usual = run_trial(trial, world().group());
  trial.tamper = [](Program& program) {
    const Tensor weight = program.shards.back().weight.slice({{0, 1}, {0, 1}});
    program[Routine::update].emplace_back(
        Kernel(kernel::Multiply{.x = weight, .factor = 1 + 0x1p-23F, .out = weight}));
  };
  const TrialResult changed = run_trial(trial, world().group());
  if (world().rank() > 0) return;
  EXPECT_EQ(usual.steps[0].loss, changed.steps[0].loss);
  EXPECT_NE(usual.state_hashes[0], changed.state_hashes[0]);
}

TEST(Exact, ASplitThatIsTooFineIsRefusedWithTheLargestThatWorks) {
  ModelRequest request = small_model("gpt2", 0);
  request["mlp_hidden"] = 20;
  Trial trial = exact_trial(request);
  trial.workload.layout.tensor = 10;
  EXPECT_THAT([&] { training_graph(trial.workload); }, refuses("mlp.up", "3 leaves", "3 or fewer"));
  trial.workload.layout.tensor = 3;
  trial.workload.options.grain = 5;
  EXPECT_THAT(reports_of(warn_of_ignored_options, training_graph(trial.workload), trial.workload),
              HasSubstr("grain of 5"));
}

TEST(Exact, SeedsThatDependOnTheLayoutAreRefused) {
  Trial trial = exact_trial(small_model("gpt2", 0.1));
  trial.workload.options.dropout_seeds = DropoutSeeds::per_rank;
  EXPECT_THAT([&] { training_graph(trial.workload); }, refuses("train.exact", "dropout_seeds"));
}

TEST(Exact, ADeviceThatIsNotOpenedForItIsRefused) {
  Trial trial = exact_trial(small_model("gpt2", 0));
  trial.workload.layout.data = world().size();
  trial.open_device = [] { return open_cpu_device({}); };
  EXPECT_THAT([&] { run_trial(trial, world().group()); }, refuses("train.exact"));
}

}  // namespace
}  // namespace plait::testing
