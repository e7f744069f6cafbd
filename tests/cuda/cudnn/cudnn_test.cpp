// Plait's graphs before the real cuDNN. Given a description of a GPU, the library validates them,
// runs its heuristics, tells their workspace and compiles their kernels without one.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/units.h"
#include "kernels/cuda/calls/attention_plan.h"
#include "kernels/cuda/runtime/modules.h"

namespace plait::cuda {
namespace {

using ::testing::HasSubstr;

constexpr Index gib = Index{1} << 30;

struct Card {
  const char* name;
  int sm_version;
  int multiprocessors;
  int shared_kib;
  Index memory;  // Rounded down from what the card reports.
};

constexpr Card cards[] = {{"A100_40GB", 80, 108, 163, 39 * gib},
                          {"RTX_4090", 89, 128, 99, 23 * gib},
                          {"H100", 90, 132, 227, 79 * gib},
                          {"B200", 100, 148, 227, 178 * gib},
                          {"RTX_5090", 120, 170, 99, 31 * gib}};

std::string json_of(const Card& card) {
  return fmt::format(
      R"({{"deviceName": "{}", "deviceVer": {}, "multiProcessorCount": {},
      "maxSharedMemoryPerBlockOptin": {}, "totalGlobalMem": {}, "cudaDeviceId": 0, "pciDeviceId": 0,
      "driverVer": {}, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
      "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "regsPerBlock": 65536,
      "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
      "maxThreadsPerSM": 2048, "maxBlockSize": [1024, 1024, 64],
      "maxGridSize": [2147483647, 65535, 65535], "smClockRateKHz": 1500000,
      "memClockRateKHz": 2000000, "l2CacheSize": 41943040}})",
      card.name, 10 * card.sm_version, card.multiprocessors, card.shared_kib << 10, card.memory,
      CUDART_VERSION);
}

struct Shape {
  int samples, tokens, heads, head_size;
  int group = 1;
  int window = 0;
  float dropout = 0;
  bool causal = true;
};

constexpr Shape llama_8b(int tokens) { return {1, tokens, 32, 128, /*group=*/4}; }

struct Passes {
  AttentionGraph forward, backward;
};

// As in training, where queries, keys and values are columns of one matrix.
Passes passes_of(const Shape& s) {
  const Index rows = Index{s.samples} * s.tokens, width = Index{s.heads} * s.head_size;
  const Range q = {0, width}, k = {width, width + width / s.group}, v = k.shifted(k.size());
  const Tensor x = Tensor::at(nullptr, DType::bf16, rows, v.end);
  const Tensor out = Tensor::at(nullptr, DType::bf16, rows, width);
  const kernel::FlashAttention forward = {
      {s.samples, s.tokens, s.tokens, s.heads, s.head_size, 0, s.group},
      {.scale = 0.1F,
       .visibility = {.window = s.window, .causal = s.causal},
       .dropout = {s.dropout},
       .any_generator = true},
      x.slice_columns(q),
      x.slice_columns(k),
      x.slice_columns(v),
      out,
      Tensor::at(nullptr, DType::f32, Index{s.samples} * s.heads, s.tokens)};
  const kernel::FlashAttentionBackward backward = {forward, out, forward.q, forward.k, forward.v};
  return {attention_call(forward).value().graph, attention_call(backward).value().graph};
}

class RealCudnn : public ::testing::TestWithParam<Card> {
 protected:
  static std::unique_ptr<AttentionLibrary> open(bool deterministic) {
    return load<CudnnModule>().open({.sm_version = GetParam().sm_version,
                                     .deterministic = deterministic,
                                     .described_gpu = json_of(GetParam())});
  }

  void SetUp() override {
    // The expected answers are those of this version.
    if (load<CudnnModule>().version() < 91900) GTEST_SKIP() << "cuDNN is older than 9.19";
    library = open(/*deterministic=*/true);
  }

  AttentionPlan plan(const AttentionGraph& graph) { return plan_attention(*library, graph, cap); }

  void expect_accepted(const Shape& shape) {
    const auto [forward, backward] = passes_of(shape);
    EXPECT_EQ(plan(forward).refusal, "");
    EXPECT_EQ(plan(backward).refusal, "");
  }

  const Index cap = workspace_cap(GetParam().memory);
  const bool stores_scores = GetParam().sm_version != 100;
  std::unique_ptr<AttentionLibrary> library;
};

TEST_P(RealCudnn, TakesGpt2) { expect_accepted({32, 1024, 12, 64}); }

TEST_P(RealCudnn, TakesGroupsWindowsAndOddLengths) {
  expect_accepted({3, 333, 9, 40});
  expect_accepted({2, 2048, 16, 128, /*group=*/16, /*window=*/256});
}

TEST_P(RealCudnn, TakesBidirectionalAttention) {
  expect_accepted({.samples = 32, .tokens = 512, .heads = 12, .head_size = 64, .causal = false});
  expect_accepted(
      {.samples = 3, .tokens = 333, .heads = 9, .head_size = 40, .group = 3, .causal = false});
}

TEST_P(RealCudnn, TakesSlicesOfBidirectionalQueriesEvenWithDropout) {
  if (!stores_scores) GTEST_SKIP() << "this chip needs no slices";
  for (const float dropout : {0.0F, 0.1F}) {
    const Shape shape = {.samples = 1,
                         .tokens = 65536,
                         .heads = 1,
                         .head_size = 64,
                         .dropout = dropout,
                         .causal = false};
    expect_accepted(shape);
    EXPECT_GT(plan(passes_of(shape).backward).slices.size(), 1);
  }
}

TEST_P(RealCudnn, TakesDropoutUnlessDeterministicOnB200) {
  const Shape shape = {8, 1024, 12, 64, 1, 0, /*dropout=*/0.1F};
  if (GetParam().sm_version == 100) {
    // The forward pass is declined too, as only cuDNN could draw its mask again.
    EXPECT_THAT(plan(passes_of(shape).forward).refusal, HasSubstr("blackwell"));
  } else {
    expect_accepted(shape);
  }
  library = open(/*deterministic=*/false);
  expect_accepted(shape);
}

TEST_P(RealCudnn, TakesTheBackwardPassOfWideHeadsOnlyOnHopper) {
  EXPECT_EQ(plan(passes_of({2, 2048, 16, 256}).backward).refusal.empty(),
            GetParam().sm_version == 90);
}

TEST_P(RealCudnn, KeepsLlama8bWithinTheCap) {
  for (const int tokens : {8192, 32768}) {
    const auto [forward, backward] = passes_of(llama_8b(tokens));
    const Index unsliced = library->inspect(backward).workspace_bytes;
    const AttentionPlan sliced = plan(backward);
    fmt::print("{}, {} tokens: {} whole; {} slices of {}; cap {}\n", GetParam().name, tokens,
               format_bytes(unsliced), sliced.slices.size(), format_bytes(sliced.workspace_bytes),
               format_bytes(cap));
    EXPECT_EQ(plan(forward).slices.size(), 1);
    ASSERT_EQ(sliced.refusal, "");
    EXPECT_EQ(unsliced >= Index{2} * 32 * tokens * tokens, stores_scores);
    EXPECT_EQ(sliced.slices.size() > 1, stores_scores);
    for (const AttentionSlice& slice : sliced.slices) {
      EXPECT_LE(library->inspect(graph_of(backward, slice)).workspace_bytes, cap);
    }
  }
}

// Compiling takes seconds, so only these two tests do.
TEST_P(RealCudnn, CompilesABidirectionalBackwardPass) {
  const Shape shape = {.samples = 8, .tokens = 512, .heads = 12, .head_size = 64, .causal = false};
  EXPECT_EQ(build_attention(*library, passes_of(shape).backward, cap).refusal, "");
}

TEST_P(RealCudnn, CompilesLlama8bsSlicesAndNeedsTheWorkspaceThatItForetold) {
  const AttentionGraph backward = passes_of(llama_8b(8192)).backward;
  const AttentionPlan built = build_attention(*library, backward, cap);
  EXPECT_EQ(built.refusal, "");
  EXPECT_EQ(built.workspace_bytes, plan(backward).workspace_bytes);
}

TEST_P(RealCudnn, TakesSlicesOfALongWindowedSequence) {
  expect_accepted({1, 65536, 8, 128, /*group=*/4, /*window=*/4096});
}

TEST_P(RealCudnn, NeedsNoSlicesOf8192TokensWithoutDeterminism) {
  library = open(/*deterministic=*/false);
  EXPECT_EQ(plan(passes_of(llama_8b(8192)).backward).slices.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(On, RealCudnn, ::testing::ValuesIn(cards),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace plait::cuda
