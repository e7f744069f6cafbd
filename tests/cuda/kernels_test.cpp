// The plug-in's dispatch and its kernels' own source, run on the emulator.

#include <utility>

#include <gmock/gmock.h>

#include "kernels/check/builder.h"
#include "kernels/reference/elements.h"
#include "tests/cuda/emulator/emulated_device.h"
#include "tests/support/errors.h"

namespace plait::cuda::emulator {
namespace {

using ::testing::IsEmpty;
using ::testing::Not;

// The shared cases whose names hold all of `parts`.
std::vector<KernelCase> cases_with(std::initializer_list<std::string_view> parts) {
  static const std::vector<KernelCase> all = kernel_cases();
  std::vector<KernelCase> chosen;
  std::ranges::copy_if(all, std::back_inserter(chosen), [&](const KernelCase& test) {
    return std::ranges::all_of(parts,
                               [&](auto part) { return test.name.find(part) != test.name.npos; });
  });
  EXPECT_THAT(chosen, Not(IsEmpty()));
  return chosen;
}

EmulatedDevice::Counts expect_agreement(std::vector<KernelCase> cases,
                                        const Installation& installed = {}) {
  EmulatedDevice device(installed);
  for (KernelCase& test : cases) EXPECT_EQ(check_case(device, test).failure, "");
  return device.counts();
}

// The cases that show a dropout mask require exactly the reference's zeros.
TEST(EmulatedKernels, AllAgreeWithTheReference) {
  std::vector<KernelCase> cases = cases_with({});
  // Those are for a CPU's cache blocks, and the strided ones take the same paths as the dense.
  std::erase_if(cases, [](const KernelCase& test) {
    return test.name.ends_with("strided") &&
           (test.large || test.name.starts_with("flash_attention_b"));
  });
  expect_agreement(std::move(cases));
}

TEST(EmulatedKernels, MultiplyFp8InBf16IfCublasDeclines) {
  EXPECT_EQ(expect_agreement(cases_with({"scaled_matmul", "round"}), {.cublas = false}).products,
            0);
}

TEST(EmulatedKernels, AgreeOnALargeChip) {
  const Installation h100 = {.chip = {132, 227 << 10}, .seed = 1};
  for (const char* name :
       {"column_sum/tall", "normalize_backward/", "embed_backward/", "square_sum/", "rotate/",
        "flash_attention/decode", "attention_backward/unequal"}) {
    expect_agreement(cases_with({name, "fp32/strided"}), h100);
  }
  expect_agreement(cases_with({"normalize_backward/layer,3x13000", "bf16"}), h100);
}

TEST(EmulatedKernels, GiveTheSameBitsInAnyOrderOfBlocksWarpsAndLanes) {
  EmulatedDevice one({.seed = 1}), other({.seed = 2});
  for (const char* name : {"/unequal_groups,", "normalize_backward/rms", "embed_backward/", "loss/",
                           "column_sum/", "square_sum/", "flash_attention/decode", "row_softmax",
                           "weighted_sum/", "quantize", "/bidirectional,unequal_groups,"}) {
    for (KernelCase& test : cases_with({name, "bf16/round"})) {
      EXPECT_TRUE(run_case(one, test) == run_case(other, test)) << test.name;
    }
  }
}

// A mask of zeros that only DrawDropout's output knows of.
TEST(EmulatedAttention, BothPassesReadADrawnMaskInsteadOfDrawingAgain) {
  EmulatedDevice device;
  for (KernelCase& test : cases_with({"flash_attention", "/mask,drawn/", "/round"})) {
    const auto* backward = std::get_if<kernel::FlashAttentionBackward>(&test.kernel);
    const auto& forward =
        backward ? backward->forward : std::get<kernel::FlashAttention>(test.kernel);
    const auto nonzeros = [&] {
      const KernelCase::Memory memory = run_case(device, test);
      Tensor result = backward ? backward->v_gradient : forward.out;
      result.address += reinterpret_cast<std::uintptr_t>(memory[result.buffer].data());
      return reference::sum_over(result.size(), [&](Index i) {
        return reference::get(result, i / result.columns, i % result.columns) != 0;
      });
    };
    EXPECT_GT(nonzeros(), 0) << test.name;
    std::ranges::fill(test.memory[forward.softmax_options.drawn_dropout.buffer], std::byte{0});
    EXPECT_EQ(nonzeros(), 0) << test.name;
  }
}

// One head of 128 tokens by 64 features is 8 by 4 tiles, and a load fetches one tile.
TEST(EmulatedAttention, ABlocksOwnRowsAreLoadedOnce) {
  std::vector<KernelCase> cases;
  check::CaseBuilder b(cases, DType::bf16, check::Storage::round, /*seed=*/0);
  const auto input = [&] { return b.input(128, 64); };
  const auto output = [&] { return b.output(128, 64); };
  const auto forward = [&] {
    return kernel::FlashAttention{{1, 128, 128, 1, 64},
                                  {.scale = 0.125F},
                                  input(),
                                  input(),
                                  input(),
                                  output(),
                                  b.contiguous(DType::f32, 1, 128)};
  };
  b.add_rounding("forward", forward());
  const kernel::FlashAttention before = forward();
  b.run_before(before);
  b.add_rounding("backward",
                 kernel::FlashAttentionBackward{before, input(), output(), output(), output()});

  constexpr int matrix = 8 * 4, warps = 4;
  // Q once, and K and V by each warp.
  constexpr int of_forward = matrix + warps * 2 * matrix;
  // Q and dO once, and K twice and V once by each warp.
  constexpr int of_queries = 2 * matrix + warps * 3 * matrix;
  // K and V once. The warps of two blocks read Q and dO twice: all of them, and the later half.
  constexpr int of_keys = 2 * matrix + warps * 4 * (matrix + matrix / 2);
  for (const auto& [test, loads] : {std::pair{0, of_forward}, {1, of_queries + of_keys}}) {
    EmulatedDevice device;
    EXPECT_EQ(check_case(device, cases[test]).failure, "");
    EXPECT_EQ(device.matrix_loads(), loads);
  }
}

TEST(Dispatch, OwnProductStandsInWhereCublasHasNoAlgorithm) {
  for (const char* name :
       {"matmul/", "matmul_activate/gelu_tanh", "matmul_column_sum/", "head_product/"}) {
    for (const char* kind : {"fp32/dense", "bf16/round"}) {
      EXPECT_EQ(expect_agreement(cases_with({name, kind}), {.cublas = false}).products, 0);
    }
  }
}

TEST(Dispatch, TheExactModeUsesNoLibrary) {
  const Installation exact = {
      .chip = {1, 99 << 10, 9}, .cudnn_forward = true, .cudnn_backward = true, .exact = true};
  for (const char* name : {"matmul/plain,bias", "matmul_activate/gelu_tanh", "matmul_column_sum/",
                           "head_product/per_key", "flash_attention/decode/",
                           "flash_attention/causal/", "flash_attention_backward/causal/"}) {
    const auto counts = expect_agreement(cases_with({name, "bf16/round"}), exact);
    EXPECT_EQ(counts.products + counts.attentions, 0) << name;
  }
}

TEST(EmulatedKernels, OwnProductsInBf16RunOnTensorCores) {
  for (const char* name : {"matmul/plain,bias", "matmul/grid,transpose_a,periods"}) {
    EmulatedDevice device({.exact = true});
    EXPECT_EQ(check_case(device, cases_with({name, "bf16/dense"}).at(0)).failure, "");
    EXPECT_GT(device.matrix_loads(), 0) << name;
  }
}

TEST(Dispatch, TanhGeluAndItsGradientJoinTheProductOnHopperAlone) {
  for (const char* name : {"matmul_activate/gelu_tanh,37", "matmul_activate_backward/gelu_tanh/"}) {
    for (const int generation : {8, 9, 10, 12}) {
      const auto counts =
          expect_agreement(cases_with({name, "bf16/round"}), {.chip = {1, 99 << 10, generation}});
      EXPECT_EQ(counts.products, 1);
      EXPECT_EQ(counts.launches, generation == 9 ? 0 : 1) << name << " on " << generation;
    }
  }
}

TEST(Dispatch, HoppersEpiloguesGetNoOtherActivation) {
  expect_agreement(cases_with({"matmul_activate"}), {.chip = {1, 99 << 10, 9}});
}

// The terms are 1 + 2^-9 and -1. Rounded to bf16 first, the former is 1, and the sum 0.
TEST(Dispatch, AProductIsRoundedOnceWhereCublasWouldRoundTwice) {
  for (const int generation : {8, 9}) {
    for (const Index depth : {8, 1035}) {
      for (const bool as_bias : {false, true}) {
        std::vector<KernelCase> cases;
        check::CaseBuilder b(cases, DType::bf16, check::Storage::round, /*seed=*/0);
        const auto filled = [&](Index rows, Index columns, const auto& value) {
          return b.matrix(DType::bf16, rows, round_up(columns, 8), value)
              .slice_columns({0, columns});
        };
        const auto terms = [](Index, Index c) { return c == 0 ? 1 : c == 1 ? 0x1p-9 : 0; };
        const auto minus_one = [](Index, Index) { return -1; };
        b.add("cancelling", kernel::Matmul{.a = filled(2, depth, terms),
                                           .b = filled(depth, 5, [](Index, Index) { return 1; }),
                                           .bias = as_bias ? filled(1, 5, minus_one) : Tensor{},
                                           .out = filled(2, 5, minus_one),
                                           .accumulate = !as_bias})
            .tolerance = 0;
        expect_agreement(cases, {.chip = {1, 99 << 10, generation}});
      }
    }
  }
}

TEST(Dispatch, AProductThatMayRoundFirstIsOneCallOfCublas) {
  std::vector<KernelCase> cases = cases_with({"matmul/plain,accumulate_bf16/bf16/round"});
  EXPECT_EQ(expect_agreement(cases).products, 0);
  std::get<kernel::Matmul>(cases.at(0).kernel).may_round_first = true;
  EmulatedDevice device;
  run_case(device, cases[0]);
  EXPECT_EQ(device.counts().products, 1);
  EXPECT_EQ(device.counts().launches, 0);
}

// Every size is odd, and large enough to be cut. So are the strides, which makes for copies.
TEST(Dispatch, LargeProductsOfOddSizesAgreeWithTheReference) {
  std::vector<KernelCase> cases;
  check::CaseBuilder b(cases, DType::bf16, check::Storage::strided, /*seed=*/0);
  b.add("forward", kernel::Matmul{.a = b.input(129, 139),
                                  .b = b.input(141, 139),
                                  .transpose_b = true,
                                  .bias = b.input(1, 141),
                                  .out = b.output(129, 141)});
  b.add("weight_gradient", kernel::Matmul{.a = b.input(129, 141),
                                          .transpose_a = true,
                                          .b = b.input(129, 139),
                                          .out = b.gradient(141, 139),
                                          .accumulate = true});
  b.add("odd_columns", kernel::Matmul{.a = b.input(129, 136),
                                      .b = b.input(136, 139),
                                      .bias = b.input(1, 139),
                                      .out = b.output(129, 139)});
  b.add_rounding("muon", kernel::BatchedMatmul{{.a = b.input(2 * 131, 136),
                                                .b = b.input(2 * 136, 131),
                                                .out = b.output(2 * 131, 131)},
                                               2,
                                               0.6F});
  expect_agreement(cases);
  expect_agreement(cases, {.exact = true});
}

// Runs nothing, so it takes any sizes.
struct RecordingQueue final : Queue {
  std::vector<GemmCall> calls;
  alignas(256) std::byte nowhere{};

  Chip chip() const override { return {108, 99 << 10}; }
  bool is_exact() const override { return false; }
  void* reserve(Index /*bytes*/) override { return &nowhere; }
  void run(const void* /*entry*/, const Grid& /*grid*/, const void* /*body*/) override {}
  TensorMap tensor_map(const BoxedTensor& /*tensor*/) override { return {}; }
  bool run_now(const std::function<void()>& /*work*/) override { return false; }
  void write(const Tensor& /*device*/, const void* /*host*/) override {}
  void read(const Tensor& /*device*/, void* /*host*/) override {}
  void report_fall_back(const std::string& /*message*/) override {}
  bool multiply(const GemmCall& call) override {
    calls.push_back(call);
    return true;
  }
  bool can_attend(const AttentionCall& /*call*/) override { return false; }
  void attend(const AttentionCall& /*call*/) override {}
};

TEST(Dispatch, AllButARemainderOfAnMlpOf2731ReachesCublasAligned) {
  RecordingQueue queue;
  const auto matrix = [&](Index rows, Index columns, DType type = DType::bf16) {
    return Tensor::at(&queue.nowhere, type, rows, columns);
  };
  const Tensor wide = matrix(4096, 2731), weight = matrix(1024, 2731), narrow = matrix(4096, 1024);
  const Tensor gradient = matrix(1024, 2731, DType::f32);
  for (const kernel::Matmul& k :
       {kernel::Matmul{.a = wide, .b = weight, .transpose_b = true, .out = narrow},
        {.a = narrow, .b = weight, .out = wide},
        {.a = narrow, .transpose_a = true, .b = wide, .out = gradient, .accumulate = true}}) {
    queue.calls.clear();
    enqueue(queue, k);
    ASSERT_EQ(queue.calls.size(), 2);
    const GemmCall& bulk = queue.calls.back();
    EXPECT_EQ(bulk.a.rows * bulk.a.columns * bulk.d.columns, Index{4096} * 1024 * 2728);
    for (const GemmMatrix& operand : {bulk.a, bulk.b, bulk.d}) EXPECT_GE(operand.alignment(), 16);
  }
}

// Muon's batches differ from layout to layout.
TEST(Dispatch, InTheExactModeAMatrixHasTheSameBitsInAnyBatch) {
  EmulatedDevice device({.exact = true});
  const auto expect_same = [&]<class K>(KernelCase& test, K last,
                                        const std::vector<Tensor K::*>& operands) {
    const KernelCase::Memory together = run_case(device, test);
    const Index batches = std::exchange(last.batches, 1);
    for (const auto operand : operands) {
      last.*operand =
          (last.*operand).slice_rows(shard_of((last.*operand).rows, batches, batches - 1));
    }
    test.kernel = last;
    test.memory = together;
    const auto begin = test.memory[last.out.buffer].begin() + last.out.address;
    std::fill_n(begin, last.out.bytes(), std::byte{0xff});
    EXPECT_TRUE(run_case(device, test) == together) << test.name;
  };
  using kernel::BatchedMatmul, kernel::DivideByNorm;
  for (KernelCase& test : cases_with({"batched_matmul/", "5_batches"})) {
    expect_same(test, std::get<BatchedMatmul>(test.kernel),
                {&BatchedMatmul::a, &BatchedMatmul::b, &BatchedMatmul::out});
  }
  for (KernelCase& test : cases_with({"divide_by_norm/"})) {
    expect_same(test, std::get<DivideByNorm>(test.kernel), {&DivideByNorm::x, &DivideByNorm::out});
  }
}

TEST(Dispatch, OddVocabularyIsCutIntoAnAlignedProductAndARemainder) {
  // Forward, input gradient and weight gradient.
  for (const char* name : {"transpose_b,odd_columns", "plain,odd_depth", "transpose_a,odd_rows"}) {
    const KernelCase test = cases_with({name, "bf16"}).at(0);
    const auto parts = aligned_parts(std::get<kernel::Matmul>(test.kernel));
    ASSERT_EQ(parts.size(), 2) << name;
    const GemmCall bulk = gemm_call(parts.back());
    for (const GemmMatrix& matrix : {bulk.a, bulk.b, bulk.d}) {
      EXPECT_EQ(matrix.rows % 8 + matrix.columns % 8, 0) << name;
      EXPECT_GE(matrix.alignment(), 16) << name;
    }
  }
}

TEST(Dispatch, AlignmentIsThatOfTheWorstColumn) {
  alignas(512) std::byte memory[512];
  const auto alignment = [&](int offset, Index leading, Index batch_stride) {
    return GemmMatrix{memory + offset, DType::bf16, 1, 1, leading, batch_stride}.alignment();
  };
  EXPECT_EQ(alignment(0, 1024, 0), 256);
  EXPECT_EQ(alignment(32, 1024, 0), 32);
  EXPECT_EQ(alignment(0, 50257, 0), 2);
  EXPECT_EQ(alignment(0, 1024, 12), 8);
}

constexpr Installation with_cudnn = {.cudnn_forward = true, .cudnn_backward = true};

TEST(Dispatch, CudnnTakesAlignedBf16WithoutOurMasks) {
  for (const char* name :
       {"/causal/", "/window/", "/multi_query/", "/tiles_64,no_dropout/", "/bidirectional/",
        "/tiles_64,bidirectional,no_dropout/", "/sinks,window/"}) {
    EXPECT_EQ(expect_agreement(cases_with({"flash", name, "bf16/round"}), with_cudnn).attentions, 2)
        << name;
  }
}

TEST(Dispatch, CudnnGetsNothingThatItWouldComputeOtherwise) {
  for (const char* name :
       {"/dropout/bf16/round", "/prefill/bf16/round", "/causal/fp32/round", "/causal/bf16/strided",
        "/tiles_256,soft_cap/", "/tiles_256,narrow_values/"}) {
    EXPECT_EQ(expect_agreement(cases_with({"flash", name}), with_cudnn).attentions, 0) << name;
  }
  auto k = std::get<kernel::FlashAttention>(
      cases_with({"flash_attention/unequal_groups", "bf16/round"}).at(0).kernel);
  k.softmax_options.dropout = {};
  EXPECT_FALSE(attention_call(k));
  k.layout = {2, 40, 40, /*heads=*/4, 24, /*first_head=*/1, /*group=*/3};  // Two and two.
  EXPECT_TRUE(attention_call(k));
}

// With one-hot values the output is the dropped weights, and with one-hot output gradients the
// values' gradient is their transpose. Whoever draws the mask, the two must show the same one.
class AnyGenerator : public ::testing::Test {
 protected:
  static constexpr int size = 32;

  Tensor matrix(DType type, Index rows, Index columns, double diagonal = 0) {
    const Tensor x = Tensor::at(memory_.emplace_back(rows * columns).data(), type, rows, columns);
    reference::fill(x, [&](Index r, Index c) { return r == c ? diagonal : 0; });
    return x;
  }

  // The forward mask, after checking it against the backward one.
  std::vector<bool> mask(EmulatedDevice& device, int step, int first_sample) {
    const auto square = [&](double diagonal = 0) {
      return matrix(DType::bf16, size, size, diagonal);
    };
    const Tensor origin = matrix(DType::i32, 1, 2, step);
    reference::set(origin, 0, 1, first_sample);
    const kernel::FlashAttention forward = {{1, size, size, 1, size},
                                            {.dropout = {0.5F, 99, origin}, .any_generator = true},
                                            square(),
                                            square(),
                                            square(1),
                                            square(),
                                            matrix(DType::f32, 1, size)};
    const kernel::FlashAttentionBackward backward = {forward, square(1), square(), square(),
                                                     square()};
    device.launch(forward);
    device.launch(backward);
    std::vector<bool> kept, kept_backward;
    for (int i = 0; i < size * size; ++i) {
      kept.push_back(reference::get(forward.out, i / size, i % size) != 0);
      kept_backward.push_back(reference::get(backward.v_gradient, i % size, i / size) != 0);
    }
    EXPECT_EQ(kept, kept_backward);
    EXPECT_NEAR(std::ranges::count(kept, true), size * (size + 1) / 4.0, 60);
    return kept;
  }

 private:
  std::vector<std::vector<float>> memory_;
};

TEST_F(AnyGenerator, CudnnsSeedFollowsTheStepAndTheSample) {
  EmulatedDevice device(with_cudnn);
  const std::vector<bool> first = mask(device, 1, 0);
  EXPECT_EQ(device.counts().attentions, 2);
  EXPECT_EQ(first, mask(device, 1, 0));
  EXPECT_NE(first, mask(device, 2, 0));
  EXPECT_NE(first, mask(device, 1, 4));
}

TEST_F(AnyGenerator, CudnnDrawsNoMaskThatItCannotRedraw) {
  EmulatedDevice device({.cudnn_forward = true});
  mask(device, 1, 0);
  EXPECT_EQ(device.counts().attentions, 0);
}

TEST(Dispatch, HeadTooWideForSharedMemoryIsRefused) {
  EmulatedDevice device({.chip = {1, 16 << 10}});
  KernelCase test = cases_with({"flash_attention/size_256/fp32/dense"}).at(0);
  EXPECT_THAT([&] { run_case(device, test); },
              plait::testing::refuses("shared memory", "attention.flash=false"));
}

}  // namespace
}  // namespace plait::cuda::emulator
