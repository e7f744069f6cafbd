// The reference against arithmetic, and the check against planted faults.

#include "kernels/reference/reference.h"

#include <cmath>
#include <deque>
#include <functional>
#include <numbers>
#include <set>

#include <gmock/gmock.h>

#include "core/random.h"
#include "kernels/check/check.h"
#include "kernels/host/host_device.h"

namespace plait {
namespace {

using namespace kernel;
using ::testing::HasSubstr;

class Reference : public ::testing::Test {
 protected:
  Tensor floats(Index rows, std::vector<float> values) {
    const auto& kept = floats_.emplace_back(std::move(values));
    return Tensor::at(kept.data(), DType::f32, rows, kept.size() / rows);
  }
  Tensor blank(Index rows, Index columns) { return floats(rows, std::vector(rows * columns, NAN)); }
  Tensor ids(std::vector<std::int32_t> values) {
    const auto& kept = ids_.emplace_back(std::move(values));
    return Tensor::at(kept.data(), DType::i32, kept.size(), 1);
  }
  static Tensor scalar(double& value) { return Tensor::at(&value, DType::f64, 1, 1); }
  static std::vector<float> values(const Tensor& x) {
    return {x.data<float>(), x.data<float>() + x.size()};
  }
  static auto are(const std::vector<float>& wanted) {
    return ::testing::Pointwise(::testing::FloatNear(1e-6F), wanted);
  }

 private:
  std::deque<std::vector<float>> floats_;
  std::deque<std::vector<std::int32_t>> ids_;
};

TEST_F(Reference, MultipliesInEachOrientation) {
  const Tensor a = floats(2, {1, 2, 3, 4});
  const Tensor b = floats(2, {5, 6, 7, 8});
  const Tensor out = blank(2, 2);
  run_reference(Matmul{a, false, b, false, floats(1, {100, 200}), out});
  EXPECT_THAT(values(out), are({119, 222, 143, 250}));
  run_reference(Matmul{a, false, b, true, {}, out});
  EXPECT_THAT(values(out), are({17, 23, 39, 53}));
  run_reference(Matmul{a, true, b, false, {}, out, /*accumulate=*/true});
  EXPECT_THAT(values(out), are({17 + 26, 23 + 30, 39 + 38, 53 + 44}));
}

TEST_F(Reference, NormalizesByDeviationOrRootMeanSquare) {
  const Tensor out = blank(1, 2);
  const Tensor statistics = blank(1, 2);
  const Tensor x = floats(1, {1, 7});
  run_reference(
      Normalize{NormKind::layer, 7, x, floats(1, {4, 8}), floats(1, {1, 1}), out, statistics});
  EXPECT_THAT(values(statistics), are({4, 0.25}));
  EXPECT_THAT(values(out), are({-2, 7}));
  run_reference(Normalize{NormKind::rms, 0, x, floats(1, {1, 10}), {}, out, statistics});
  EXPECT_THAT(values(statistics), are({0, 0.2F}));
  EXPECT_THAT(values(out), are({0.2F, 14}));
}

TEST_F(Reference, ActivationsHaveTheirKnownValuesAtOne) {
  const auto at_one = [&](Activation function) {
    const Tensor out = blank(1, 2);
    run_reference(Activate{function, true, floats(1, {1, -1, 1, 2}), out});
    return values(out);
  };
  EXPECT_THAT(at_one(Activation::relu), are({1, 0}));
  EXPECT_THAT(at_one(Activation::silu), are({0.7310586F, 2 * -0.2689414F}));
  EXPECT_THAT(at_one(Activation::gelu), are({0.8413447F, 2 * -0.1586553F}));
  EXPECT_THAT(at_one(Activation::gelu_tanh), are({0.8411920F, 2 * -0.1588080F}));
  EXPECT_THAT(at_one(Activation::sigmoid), are({0.7310586F, 2 * 0.2689414F}));
  EXPECT_THAT(at_one(Activation::tanh), are({0.7615942F, 2 * -0.7615942F}));
  EXPECT_THAT(at_one(Activation::squared_relu), are({1, 0}));
  EXPECT_THAT(at_one(Activation::log_sigmoid), are({-0.3132617F, 2 * -1.3132617F}));
  EXPECT_THAT(at_one(Activation::step), are({1, 0}));
}

TEST_F(Reference, ActivationsHaveTheirKnownDerivatives) {
  // The sigmoid of ln 3 is 3/4, and the tanh of it is 4/5.
  const float x = std::log(3.0F);
  const auto derivatives = [&](Activation function) {
    const Tensor out = blank(1, 2);
    run_reference(ActivateBackward{function, false, floats(1, {1, 2}), floats(1, {x, -x}), out});
    return values(out);
  };
  EXPECT_THAT(derivatives(Activation::sigmoid), are({3.0F / 16, 2 * 3.0F / 16}));
  EXPECT_THAT(derivatives(Activation::tanh), are({9.0F / 25, 2 * 9.0F / 25}));
  EXPECT_THAT(derivatives(Activation::squared_relu), are({2 * x, 0}));
  EXPECT_THAT(derivatives(Activation::log_sigmoid), are({0.25F, 2 * 0.75F}));
  EXPECT_THAT(derivatives(Activation::log), are({1 / x, -2 / x}));
  EXPECT_THAT(derivatives(Activation::reciprocal), are({-1 / (x * x), -2 / (x * x)}));
}

TEST_F(Reference, MultipliesByAFactorAndByAnotherTensor) {
  const Tensor x = floats(2, {1, 2, 3, 4});
  const Tensor out = blank(2, 2);
  run_reference(Multiply{x, {}, -0.5F, out});
  EXPECT_THAT(values(out), are({-0.5, -1, -1.5, -2}));
  run_reference(Multiply{x, floats(2, {5, 6, 7, 8}), 2, out});
  EXPECT_THAT(values(out), are({10, 24, 42, 64}));
}

TEST_F(Reference, RowSoftmaxTakesEachRowApart) {
  const Tensor probabilities = blank(2, 2);
  run_reference(RowSoftmax{floats(2, {0, std::log(3.0F), 5000, 5000}), probabilities});
  EXPECT_THAT(values(probabilities), are({0.25, 0.75, 0.5, 0.5}));
  // The first probability p changes by p (1 - p) with its own input, and by the negative with the
  // other.
  const Tensor gradient = blank(2, 2);
  run_reference(RowSoftmaxBackward{floats(2, {16, 0, 4, 0}), probabilities, gradient});
  EXPECT_THAT(values(gradient), are({3, -3, 1, -1}));
}

TEST_F(Reference, WeightedSumLeavesOutRowsOfWeightZero) {
  double total = 100;
  const Tensor gradient = blank(3, 2);
  run_reference(WeightedSum{floats(3, {1, 2, NAN, INFINITY, 3, 5}), floats(3, {2, 0, 0.5}),
                            scalar(total), gradient});
  EXPECT_EQ(total, 100 + 2 * 3 + 0.5 * 8);
  EXPECT_THAT(values(gradient), are({2, 2, 0, 0, 0.5, 0.5}));
}

TEST_F(Reference, RotatesPairsByPositionAndCopiesTheRest) {
  const Tensor x = floats(1, {1, 0, 0, 1, 9});
  const Tensor out = blank(1, 5);
  const Tensor frequencies = floats(1, {1, 0.1F});
  const Tensor angles = blank(1, 4);
  run_reference(TabulateAngles{ids({2}), frequencies, /*amplitude=*/1, angles});
  run_reference(Rotate{angles, /*interleaved=*/false, 5, /*inverse=*/false, x, out});
  EXPECT_THAT(values(out), are({cosf(2), -sinf(0.2F), sinf(2), cosf(0.2F), 9}));
  run_reference(TabulateAngles{ids({2}), frequencies, /*amplitude=*/3, angles});
  run_reference(Rotate{angles, /*interleaved=*/true, 5, /*inverse=*/true, x, x});
  EXPECT_THAT(values(x), are({3 * cosf(2), -3 * sinf(2), 3 * sinf(0.2F), 3 * cosf(0.2F), 9}));
}

TEST_F(Reference, NormalizesEachHeadApart) {
  const Tensor out = blank(1, 4);
  run_reference(Normalize{
      NormKind::rms, 0, floats(1, {1, 7, 30, -30}), floats(1, {5, 10}), {}, out, blank(1, 4)});
  EXPECT_THAT(values(out), are({1, 14, 5, -10}));
}

TEST_F(Reference, SumsHeadsFromTheLastToTheFirst) {
  const Tensor out = blank(1, 2);
  // In fp32, 2^24 + 1 is 2^24.
  run_reference(SumHeads{1, floats(1, {0x1p24F, 1, 1, 1, 1, 0x1p24F}), out});
  EXPECT_THAT(values(out), ::testing::ElementsAre(0x1p24F + 2, 0x1p24F));
}

TEST_F(Reference, EmbedsOnlyTheIdsThatItsShardHolds) {
  const Tensor tokens = ids({9, 10, 11, 12, 11});
  const Tensor out = blank(5, 1);
  run_reference(Embed{tokens, 10, floats(2, {3, 4}), out});
  EXPECT_THAT(values(out), are({0, 3, 4, 0, 4}));
  const Tensor table = floats(2, {100, 200});
  run_reference(EmbedBackward{tokens, 10, floats(5, {1, 2, 4, 8, 16}), table});
  EXPECT_THAT(values(table), are({102, 220}));
}

TEST_F(Reference, EqualScoresAverageTheValuesInTheWindow) {
  const Tensor zeros = floats(4, {0, 0, 0, 0});
  const Tensor out = blank(4, 1);
  const Tensor log_sum_exp = blank(1, 4);
  run_reference(FlashAttention{{1, 4, 4, 1, 1},
                               {.visibility = {.window = 2}},
                               zeros,
                               zeros,
                               floats(4, {2, 4, 8, 16}),
                               out,
                               log_sum_exp});
  EXPECT_THAT(values(out), are({2, 3, 6, 12}));
  const float two = std::numbers::ln2_v<float>;
  EXPECT_THAT(values(log_sum_exp), are({0, two, two, two}));
}

TEST_F(Reference, WithoutTheCausalMaskEqualScoresAverageAllOfASamplesValues) {
  const Tensor zeros = floats(4, {0, 0, 0, 0});
  const FlashAttention forward{{2, 2, 2, 1, 1}, {.visibility = {.causal = false}}, zeros,
                               zeros,           floats(4, {2, 4, 8, 16}),          blank(4, 1),
                               blank(2, 2)};
  run_reference(forward);
  EXPECT_THAT(values(forward.out), are({3, 3, 12, 12}));
  const FlashAttentionBackward backward{forward, floats(4, {2, 0, 0, 6}), blank(4, 1), blank(4, 1),
                                        blank(4, 1)};
  run_reference(backward);
  EXPECT_THAT(values(backward.v_gradient), are({1, 1, 3, 3}));
}

TEST_F(Reference, EqualScoresAverageTheValuesOfTheQuerysOwnDocument) {
  const Tensor zeros = floats(5, {0, 0, 0, 0, 0});
  const Tensor documents = ids({0, 2, 0, 2, 2, 5, 2, 5, 2, 5}).reshaped(5, 2);
  FlashAttention k{{1, 5, 5, 1, 1},
                   {.visibility = {.documents = documents}},
                   zeros,
                   zeros,
                   floats(5, {2, 4, 8, 16, 24}),
                   blank(5, 1),
                   blank(1, 5)};
  run_reference(k);
  EXPECT_THAT(values(k.out), are({2, 3, 8, 12, 16}));
  k.softmax_options.visibility.causal = false;
  run_reference(k);
  EXPECT_THAT(values(k.out), are({3, 3, 16, 16, 16}));
}

TEST(Flops, OfFlashAttentionCountOnlyTheScoresThatAreSeen) {
  FlashAttention k{.layout = {/*samples=*/1, /*queries=*/4, /*keys=*/4, /*heads=*/1, /*size=*/8}};
  constexpr double per_score = 2 * 2 * 8;  // Two products, each with a multiply and an add.
  EXPECT_EQ(executed_flops(k), (1 + 2 + 3 + 4) * per_score);
  k.softmax_options.visibility = {.window = 2};
  EXPECT_EQ(executed_flops(k), (1 + 2 + 2 + 2) * per_score);
  k.softmax_options.visibility = {.causal = false};
  EXPECT_EQ(executed_flops(k), 16 * per_score);
  EXPECT_EQ(executed_flops(FlashAttentionBackward{k}), 2.5 * 16 * per_score);
}

TEST_F(Reference, ADecodingQueryWeighsTheKeysOfItsOwnGroup) {
  // Global heads 1 and 2 in groups of 2 use different key-value heads. exp(2 ln 3 / 2) = 3.
  const Tensor out = blank(1, 2);
  const float key = 2 * std::log(3.0F);
  run_reference(FlashAttention{{1, 1, 3, 2, 1, /*first_head=*/1, /*group=*/2},
                               {.scale = 0.5, .visibility = {ids({1})}},
                               floats(1, {1, 1}),
                               floats(3, {0, key, key, 0, 5, 5}),
                               floats(3, {0, 0, 4, 4, 99, 99}),
                               out,
                               blank(2, 1)});
  EXPECT_THAT(values(out), are({3, 1}));
}

TEST_F(Reference, DropoutDrawsFromTheGlobalCoordinates) {
  const DropoutMask mask{0.5F, 77, ids({3, 10}).reshaped(1, 2)};
  const Tensor out = blank(1, 8);
  run_reference(Sum{.x = floats(1, std::vector(8, 1.0F)),
                    .dropout = mask,
                    .coordinates = {5, 7, 16},
                    .out = out});
  const RandomBits bits = activation_bits(mix(77, 3), /*sample=*/11, /*position=*/2, /*vec=*/2);
  for (int c = 0; c < 8; ++c) EXPECT_EQ(values(out)[c], bits.half_word(c) >= 32768 ? 2 : 0);
}

TEST_F(Reference, LossOverTwoShardsIsTheLogOfTheWholeSum) {
  const Tensor first = floats(1, {std::log(1.0F), std::log(2.0F)});
  const Tensor second = floats(1, {std::log(5.0F)});
  const Tensor target = ids({1});
  const Tensor statistics = blank(2, 3);
  run_reference(LossStatistics{first, target, 0, statistics.slice_rows({0, 1})});
  run_reference(LossStatistics{second, target, 2, statistics.slice_rows({1, 2})});
  double total = 1;
  run_reference(Loss{first, target, 0, statistics, floats(1, {2}), scalar(total), first});
  EXPECT_NEAR(total, 1 + 2 * std::log(8.0 / 2), 1e-6);
  EXPECT_THAT(values(first), are({2 * 0.125, 2 * (0.25 - 1)}));
}

TEST_F(Reference, AdamsFirstStepMovesEachWeightByTheRate) {
  double squares = 0;
  const Tensor gradient = floats(1, {3, -4});
  run_reference(SquareSum{gradient, scalar(squares)});
  EXPECT_EQ(squares, 25);
  const AdamW step{0.9,
                   0.99,
                   0,
                   /*weight_decay=*/0.5,
                   /*clip_norm=*/1,
                   floats(1, {0.1F, 0.1F, 0.01F}),
                   scalar(squares),
                   gradient,
                   floats(1, {2, 2}),
                   floats(1, {0, 0}),
                   floats(1, {0, 0})};
  run_reference(step);
  EXPECT_THAT(values(step.weight), are({1.9F - 0.1F, 1.9F + 0.1F}));
  EXPECT_THAT(values(step.first_moment), are({0.06F, -0.08F}));
}

// The reference, with a fault planted in what it launches.
class FaultyDevice : public HostDevice {
 public:
  explicit FaultyDevice(std::function<void(Kernel)> run)
      : HostDevice("faulty", "", {}), run_(std::move(run)) {}
  void prepare(const Kernel& /*kernel*/) override {}
  void launch(const Kernel& kernel) override { run_(kernel); }

 private:
  std::function<void(Kernel)> run_;
};

class Check : public ::testing::Test {
 protected:
  template <class K>
  static std::string failure(std::string_view name, const std::function<void(K&)>& run) {
    static const std::vector<KernelCase> cases = kernel_cases();
    FaultyDevice device([&](Kernel kernel) { run(std::get<K>(kernel)); });
    for (const KernelCase& test : cases) {
      if (test.name != name) continue;
      KernelCase copy = test;
      return check_case(device, copy).failure;
    }
    throw std::invalid_argument("no such case");
  }
};

TEST_F(Check, CoversEveryKernelInBothTypesUnderDistinctNames) {
  std::set<std::pair<std::size_t, DType>> covered;
  std::set<std::string> names;
  for (const KernelCase& test : kernel_cases()) {
    covered.emplace(test.kernel.index(), test.type);
    EXPECT_TRUE(names.insert(test.name).second) << test.name;
  }
  // Those for fp8 have only that.
  EXPECT_EQ(covered.size(),
            2 * std::variant_size_v<Kernel> - std::variant_size_v<kernel::Fp8Kernels::Variant>);
}

TEST_F(Check, PassesTheReferenceAndFailsADeviceThatDoesNothing) {
  const auto reference = open_reference_device({});
  FaultyDevice idle([](const Kernel&) {});
  for (KernelCase& test : kernel_cases()) {
    if (test.large) continue;
    EXPECT_EQ(check_case(*reference, test).failure, "");
    // A skipped step, or a round of routed rows that has none, unless it clears a sum.
    const bool changes_nothing = ::testing::Matches(::testing::ContainsRegex(
        "(infinite|nan)_norm|no_rows,(forward|input_gradient|adapter|.*accumulate)"
        "|(gather|activate)_routed.*/no_rows"))(test.name);
    EXPECT_EQ(check_case(idle, test).failure.empty(), changes_nothing) << test.name;
  }
}

TEST_F(Check, CatchesAForgottenBias) {
  EXPECT_THAT(failure<Matmul>("matmul/plain,bias/bf16/dense",
                              [](Matmul& k) {
                                k.bias = {};
                                run_reference(k);
                              }),
              HasSubstr("output 0 at ["));
}

TEST_F(Check, CatchesAWriteIntoTheGapAfterARow) {
  EXPECT_THAT(failure<Activate>("activate/relu/fp32/strided",
                                [](Activate& k) {
                                  run_reference(k);
                                  k.out.data<float>()[k.out.columns] = 0;
                                }),
              HasSubstr("is no output"));
}

TEST_F(Check, CatchesAFewWrongDropoutBitsInBf16Attention) {
  EXPECT_THAT(failure<FlashAttention>("flash_attention/mask/bf16/dense",
                                      [](FlashAttention& k) {
                                        k.softmax_options.dropout.probability += 0.001F;
                                        run_reference(k);
                                      }),
              HasSubstr("output 0 at ["));
}

TEST_F(Check, CatchesAnErrorOfOneInTenThousand) {
  EXPECT_NE(failure<FlashAttention>("flash_attention/causal/fp32/round",
                                    [](FlashAttention& k) {
                                      k.softmax_options.scale *= 1.0001F;
                                      run_reference(k);
                                    }),
            "");
}

}  // namespace
}  // namespace plait
