// fp8: no layout changes what shares a scale.

#include <cmath>

#include <gmock/gmock.h>

#include "kernels/host/host_device.h"
#include "kernels/reference/elements.h"
#include "kernels/registry.h"
#include "parallel/ranks/tree.h"
#include "schedules/checks.h"
#include "tests/layouts/harness/trial.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"
#include "tests/support/reports.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;

// A sample has two blocks of tokens and a short one.
Trial fp8_trial(const std::string& type, const Layout& layout = {}, int micro_batch = 1) {
  ModelRequest request{
      .type = type,
      .fields = {
          {"layers", 2}, {"hidden", 256}, {"heads", 4}, {"mlp_hidden", 384}, {"vocab", 101}}};
  // Every token takes every expert, so that no rounding changes a choice.
  if (type == "mixtral") {
    request["experts"] = 3;
    request["experts_per_token"] = 3;
  }
  if (type == "qwen3_moe") request["expert_hidden"] = 128;
  Trial trial = on_layout(make_trial(request, 4, 277), layout, micro_batch);
  trial.workload.precision = DType::bf16;
  trial.workload.summation.in_fp8 = true;
  trial.workload.tuning.loss_rows = 512;
  return trial;
}

// The CPU, which adds up the logarithms of the scales that the weights' gradients are made with.
class ScaleCounter final : public HostDevice {
 public:
  explicit ScaleCounter(double& sum) : HostDevice("cpu", "", {}), sum_(sum) {}

  void prepare(const Kernel& kernel) override { cpu_->prepare(kernel); }
  void launch(const Kernel& kernel) override {
    const auto* k = std::get_if<kernel::ScaledMatmul>(&kernel);
    if (k != nullptr && k->out.type == DType::f32) {
      for (const Tensor& x : {k->a_scales, k->b_scales}) {
        sum_ += reference::sum_over(x.size(), [&](Index i) {
          return std::log2(reference::get(x, i / x.columns, i % x.columns));
        });
      }
    }
    cpu_->launch(kernel);
  }

 private:
  std::unique_ptr<Device> cpu_ = open_device("cpu", {});
  double& sum_;
};

// Without tensor ranks no activation is rounded in another way, so every scale must be the same.
TEST(Fp8, EachScaleIsTheSameHoweverTheTokensAreDivided) {
  const auto run = [](Trial trial) {
    double sum = 0;
    trial.open_device = [&] { return std::make_unique<ScaleCounter>(sum); };
    const TrialResult result = run_trial(trial, world().group());
    return std::pair(result, all_reduce(world().group(), sum, std::plus()));
  };
  const auto [expected, scales] = run(fp8_trial("llama", {}, 4));
  EXPECT_LT(scales, -10'000);
  for (const Layout& layout :
       {Layout{},
        {.data = 2, .zero = 3, .context = 2},
        {.data = 2, .pipeline = 2, .zero = 1, .order = PipelineOrder::zero_bubble}}) {
    Trial trial = fp8_trial("llama", layout);
    trial.workload.options.recompute = layout.context > 1 ? 0.5 : 0;
    const auto [actual, theirs] = run(trial);
    EXPECT_EQ(theirs, scales) << describe(trial.workload);
    EXPECT_EQ(differences(expected, actual), "") << describe(trial.workload);
  }
}

// A gradient of an expert's weights has blocks of the tokens that chose it.
TEST(Fp8, ExpertsHaveTheSameGradientsHoweverTheTokensAreDivided) {
  const TrialResult expected = run_trial(fp8_trial("qwen3_moe", {}, 4), world().group());
  const Trial divided = fp8_trial("qwen3_moe", {.data = 2, .zero = 1, .context = 2});
  EXPECT_EQ(differences(expected, run_trial(divided, world().group())), "");
}

TEST(Fp8, TensorAndExpertRanksMatchOneRankWithinItsRounding) {
  constexpr Tolerances rounding = {.loss = 2e-3, .gradient = 0.2};
  Trial sparse =
      fp8_trial("mixtral", {.data = 2, .tensor = 2, .zero = 2, .context = 2, .expert = 2});
  Trial adapted =
      with_adapters(fp8_trial("gpt2", {.data = 2, .tensor = 2, .zero = 3}), {4}, /*by_part=*/true);
  adapted.workload.tuning.fast_adapters = true;
  for (Trial trial : {fp8_trial("gpt2", {.pipeline = 2, .tensor = 2}), sparse, adapted,
                      with_base_in_nf4(adapted)}) {
    trial.workload.options.grain = 1;
    trial.workload.options.between_blocks = Sync::sequence;
    const TrialResult expected = run_trial(on_one_rank(trial), world().group());
    EXPECT_EQ(differences(expected, run_trial(trial, world().group()), rounding), "")
        << describe(trial.workload);
  }
}

// Their forward and backward passes are told apart from bf16's, and are near them.
TEST(Fp8, EveryGradientIsNearThatOfBf16) {
  for (const char* type : {"gpt2", "mixtral"}) {
    Trial trial = fp8_trial(type);
    const TrialResult narrow = run_trial(trial, world().group());
    trial.workload.summation.in_fp8 = false;
    const TrialResult wide = run_trial(trial, world().group());
    EXPECT_EQ(differences(wide, narrow, {.loss = 5e-3, .gradient = 0.3}), "") << type;
    if (world().rank() > 0) continue;
    EXPECT_THAT(differences(wide, narrow, {.loss = 1, .gradient = 0.02}), HasSubstr("down.weight"))
        << type;
  }
}

TEST(Fp8, WeightsAreQuantizedOnceAStepButUnderZero3) {
  const auto quantized_weights = [](const Layout& layout) {
    Trial trial = fp8_trial("llama", layout);
    Program program = compile_training(trial.workload, 0);
    return std::ranges::count_if(program[Routine::gradients], [](const Instruction& instruction) {
      const auto* k = std::get_if<kernel::Quantize>(std::get_if<Kernel>(&instruction));
      return k != nullptr && k->x.rows != 277;
    });
  };
  // Two blocks of four matrices, each in two orientations.
  EXPECT_EQ(quantized_weights({.data = 2, .zero = 2}), 16);
  EXPECT_EQ(quantized_weights({.data = 2, .zero = 3}), 2 * 16);
}

TEST(Fp8, ShardsThroughABlockAreRefusedAndOddLayersAreNamed) {
  EXPECT_THAT([] { training_graph(fp8_trial("llama", {.tensor = 3}).workload); },
              refuses("parallel.tensor.size", "share a scale"));
  EXPECT_THAT([] { training_graph(fp8_trial("llama", {.context = 4}).workload); },
              refuses("parallel.context.size", "share a scale"));

  Workload odd =
      make_trial({.type = "llama",
                  .fields = {{"layers", 1}, {"hidden", 128}, {"mlp_hidden", 200}, {"vocab", 101}}})
          .workload;
  odd.precision = DType::bf16;
  odd.summation.in_fp8 = true;
  EXPECT_THAT(
      reports_of(warn_of_ignored_options, training_graph(odd), odd),
      ::testing::AllOf(HasSubstr("2 of the blocks' 4"), HasSubstr("blocks.0.mlp.up.weight")));
}

}  // namespace
}  // namespace plait::testing
