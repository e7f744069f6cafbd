// The plug-in's dispatch and its kernels' own source, run on the emulator.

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
                           "weighted_sum/", "/bidirectional,unequal_groups,"}) {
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

TEST(Dispatch, ABiasGradientComesWithTheWeightsProduct) {
  const auto counts = expect_agreement(cases_with({"matmul_column_sum/", "overwrite/bf16/round"}));
  EXPECT_EQ(counts.products, 1);
  EXPECT_EQ(counts.launches, 0);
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
  for (const char* name : {"/causal/", "/window/", "/multi_query/", "/tiles_64,no_dropout/",
                           "/bidirectional/", "/tiles_64,bidirectional,no_dropout/"}) {
    EXPECT_EQ(expect_agreement(cases_with({"flash", name, "bf16/round"}), with_cudnn).attentions, 2)
        << name;
  }
}

TEST(Dispatch, CudnnGetsNothingThatItWouldComputeOtherwise) {
  for (const char* name : {"/dropout/bf16/round", "/prefill/bf16/round", "/causal/fp32/round",
                           "/causal/bf16/strided"}) {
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
