// The plug-in's host code, in situations that only the mock libraries can bring about.

#include "kernels/check/builder.h"
#include "kernels/check/check.h"
#include "tests/cuda/gpu/hopper_cases.h"
#include "tests/cuda/runtime/mock_test.h"

namespace plait::cuda {
namespace {

using plait::testing::refuses;
using ::testing::HasSubstr;
using ::testing::Not;

class Runtime : public MockTest {
 protected:
  // Collective. The device's description, and on rank 0 what it says as it opens.
  static std::pair<std::string, std::string> description_and_notes() {
    ::testing::internal::CaptureStderr();
    const std::string description = open()->capabilities().description;
    const std::string notes = ::testing::internal::GetCapturedStderr();
    return {description, world().group().exchange(notes).front()};
  }
};

TEST_F(Runtime, MissingOrOldGpuIsRefused) {
  knobs().major = 7;
  EXPECT_THAT(open, refuses("mock GPU", "7.0", "8.0 or later"));
  knobs().gpus = 0;
  EXPECT_THAT(open, refuses("no GPU", "no CUDA-capable device"));
}

TEST_F(Runtime, LocalRanksAreDealtToGpus) {
  knobs().gpus = 2;
  open_cuda_device({1, 3});
  EXPECT_EQ(knobs().current_gpu, 1);
  open_cuda_device({2, 3});
  EXPECT_EQ(knobs().current_gpu, 0);
}

TEST_F(Runtime, RanksShareMemoryAndStageTransfersOnlyIfTheirGpuIsTheSame) {
  const auto shares = [](int visible, int first_visible, int local_rank) {
    knobs() = {.gpus = visible, .first_gpu = first_visible};
    const auto device = open_cuda_device({local_rank, /*local_ranks=*/4});
    device->join(world().group());
    const bool staged = device->connect(world().group()) == nullptr;
    EXPECT_EQ(device->available_memory() < knobs().memory / 2, staged);
    return staged;
  };
  const int rank = world().rank();
  // Slurm shows each task GPUs of its own, one or two, numbered from 0.
  EXPECT_FALSE(shares(1, rank, rank));
  EXPECT_FALSE(shares(2, 2 * rank, 2 * rank));
  // CUDA_VISIBLE_DEVICES names the same GPU, or the same two, for all.
  EXPECT_TRUE(shares(1, 5, rank));
  EXPECT_TRUE(shares(2, 0, 2 * rank));
}

TEST_F(Runtime, FullMemoryIsRefusedAndThePeakOutlastsAFree) {
  const auto device = open();
  const Index before = device->peak_memory();
  device->allocate(1000);
  EXPECT_EQ(device->peak_memory(), before + 1000);
  EXPECT_THAT([&] { device->allocate(knobs().memory); }, refuses("not enough memory"));
}

TEST_F(Runtime, PreparedKernelsNeitherAllocateNorLoadCodeWhenLaunched) {
  const auto device = open();
  for (KernelCase& test : kernel_cases()) {
    if (!test.name.ends_with("bf16/round")) continue;
    // The graph is never replayed, so the operands need only addresses.
    for_each_tensor(test.kernel, [](Tensor& x, Access) { x.address += 1 << 20; });
    device->prepare(test.kernel);
    const int before = knobs().allocations + knobs().loads;
    EXPECT_TRUE(device->capture([&] { device->launch(test.kernel); }));
    EXPECT_EQ(knobs().allocations + knobs().loads, before) << test.name;
  }
}

TEST_F(Runtime, ProductThatCublasDeclinesIsStillComputed) {
  knobs().cublas_has_algorithms = false;
  const auto device = open();
  Workbench bench(*device);
  const Tensor out = bench.filled(2, 2, ones);
  bench.run(
      kernel::Matmul{.a = bench.filled(2, 3, ones), .b = bench.filled(3, 2, ones), .out = out});
  EXPECT_THAT(bench.read(out), ::testing::Each(3));
}

TEST_F(Runtime, OldCudnnGetsNoBackwardPassThatAGraphCouldNotReplay) {
  // Of one forward and one backward pass. They are never replayed, so any address will do.
  const auto cudnn_calls = [](int version, int length) {
    knobs() = {.cudnn_version = version};
    const auto device = open();
    const Tensor x = Tensor::at(device.get(), DType::bf16, length, 64);
    const Tensor statistics = Tensor::at(device.get(), DType::f32, 1, length);
    const kernel::FlashAttention forward = {{1, length, length, 1, 64}, {}, x, x, x, x, statistics};
    for (const Kernel& pass :
         {Kernel(forward), Kernel(kernel::FlashAttentionBackward{forward, x, x, x, x})}) {
      device->prepare(pass);
      device->capture([&] { device->launch(pass); });
    }
    return knobs().cudnn_calls;
  };
  EXPECT_EQ(cudnn_calls(91500, 192), 1);
  EXPECT_EQ(cudnn_calls(91500, 256), 2);
  EXPECT_EQ(cudnn_calls(91501, 192), 2);
}

TEST_F(Runtime, PartsCanBeTurnedOff) {
  EXPECT_THAT(open()->capabilities().description, HasSubstr("cuDNN 9.19.0"));
  setenv("PLAIT_CUDA_DISABLE", "cudnn,graphs", 1);
  EXPECT_THAT(open()->capabilities().description, Not(HasSubstr("cuDNN")));
  EXPECT_FALSE(open()->capture([] { FAIL(); }));
  setenv("PLAIT_CUDA_DISABLE", "cudn", 1);
  EXPECT_THAT(open, fails("'cudn'"));
}

TEST_F(Runtime, EpiloguesFollowTheChipAndCanBeTurnedOff) {
  std::vector<KernelCase> cases;
  check::CaseBuilder builder(cases, DType::bf16, check::Storage::round, /*seed=*/0);
  add_dense_cases(builder);
  const auto fused_products = [&] {
    const auto device = open();
    knobs().fused_products = 0;
    for (KernelCase& test : cases) {
      if (!test.name.starts_with("matmul_")) continue;
      EXPECT_EQ(check_case(*device, test).failure, "");
    }
    return knobs().fused_products;
  };
  // Two cases of GELU, and one of its gradient.
  EXPECT_EQ(fused_products(), 3);
  knobs().major = 12;
  EXPECT_EQ(fused_products(), 0);
  knobs().major = 9;
  setenv("PLAIT_CUDA_DISABLE", "epilogues", 1);
  EXPECT_EQ(fused_products(), 0);
}

// What the first of `aligned_product_cases` makes an H100 say, once it has given the right result.
std::string notes_of_a_product(Device& device) {
  KernelCase test = plait::testing::aligned_product_cases().at(0);
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(check_case(device, test).failure, "");
  return ::testing::internal::GetCapturedStderr();
}

TEST_F(Runtime, HopperKernelsRunOnlyWhereAllRanksHaveThem) {
  const auto kind_and_use = [] {
    const auto device = open_cuda_device({.exact = true});
    device->join(world().group());
    knobs().wgmmas = 0;
    EXPECT_EQ(notes_of_a_product(*device), "");
    return std::pair(device->capabilities().exact_kind, knobs().wgmmas > 0);
  };
  knobs().hopper = true;
  EXPECT_THAT(kind_and_use(), ::testing::Pair("sm_90a", true));
  if (world().rank() == 1) setenv("PLAIT_CUDA_DISABLE", "hopper", 1);
  EXPECT_THAT(kind_and_use(), ::testing::Pair("sm_90", false));
}

TEST_F(Runtime, AProductThatIsFirstSeenInACaptureRunsOnTheAmpereKernel) {
  knobs().hopper = true;
  const auto device = open_cuda_device({.exact = true});
  Workbench bench(*device);
  const Tensor x = bench.uploaded(DType::bf16, 8, 8, [](Index, Index) { return 1; });
  const kernel::Matmul product = {.a = x, .b = x, .out = bench.filled(8, 8, ones)};
  device->capture([&] { bench.run(product); })();
  EXPECT_THAT(bench.read(product.out), ::testing::Each(8));
  EXPECT_EQ(knobs().wgmmas, 0);
  bench.run(product);
  EXPECT_THAT(bench.read(product.out), ::testing::Each(8));
  EXPECT_GT(knobs().wgmmas, 0);
}

TEST_F(Runtime, AHopperKernelThatFailsItsCheckIsReportedAndReplaced) {
  const auto notes = [](const mock::Knobs& chosen) {
    knobs() = chosen;
    return notes_of_a_product(*open_cuda_device({.exact = true}));
  };
  using emulator::Planted;
  using ::testing::ContainsRegex;
  EXPECT_THAT(notes({.hopper = true, .planted = Planted::no_swizzle}),
              ContainsRegex("^Fall-back: .*another result"));
  EXPECT_THAT(notes({.hopper = true, .planted = Planted::lost_box}),
              ContainsRegex("^Fall-back: .*stalled"));
  EXPECT_THAT(notes({.hopper = true, .refuses_tensor_maps = true}),
              ContainsRegex("^Fall-back: .*refused a tensor map"));
}

TEST_F(Runtime, WhatOneRankTurnsOffIsOffForAllWithoutANote) {
  if (world().rank() == 1) setenv("PLAIT_CUDA_DISABLE", "cudnn,nccl,graphs", 1);
  const auto [description, notes] = description_and_notes();
  EXPECT_THAT(description, Not(HasSubstr("cuDNN")));
  EXPECT_EQ(notes, "");
  EXPECT_EQ(open()->connect(world().group()), nullptr);
  EXPECT_FALSE(open()->capture([] { FAIL(); }));
}

TEST_F(Runtime, CudnnMissingOnOneRankCostsAllRanksOnlyCudnn) {
  if (world().rank() == 1) knobs().missing = "cudnn";
  const auto [description, notes] = description_and_notes();
  EXPECT_THAT(description, HasSubstr("attention by Plait's tensor-core kernel; transfers by NCCL"));
  EXPECT_THAT(notes, ::testing::ContainsRegex("^Fall-back: .*cuDNN.*rank 1.*libcudnn.so"));
}

TEST_F(Runtime, NcclMissingOnOneRankCostsAllRanksOnlyNccl) {
  if (world().rank() == 1) knobs().missing = "nccl";
  const auto [description, notes] = description_and_notes();
  EXPECT_THAT(description, ::testing::ContainsRegex("cuDNN 9.19.0.*transfers by the host"));
  EXPECT_THAT(notes, ::testing::ContainsRegex("^Fall-back: .*NCCL.*rank 1.*libnccl.so"));
  EXPECT_EQ(open()->connect(world().group()), nullptr);
}

TEST_F(Runtime, CudnnThatIsKnownToBeBadOrDoesNotStartIsLeftOut) {
  const auto description = [](const mock::Knobs& chosen) {
    knobs() = chosen;
    return description_and_notes().first;
  };
  EXPECT_THAT(description({.cudnn_version = 91000}),
              HasSubstr("no cuDNN, as it is version 9.10.0"));
  EXPECT_THAT(description({.cudnn_version = 91001}),
              HasSubstr("no cuDNN, as it is version 9.10.1"));
  EXPECT_THAT(description({.cudnn_version = 90100}), HasSubstr("9.2 or later"));
  EXPECT_THAT(description({.cudnn_starts = false}), HasSubstr("no cuDNN, as it does not start"));
  EXPECT_THAT(description({.cudnn_version = 91002}), HasSubstr("by cuDNN 9.10.2"));
}

}  // namespace
}  // namespace plait::cuda

// Open MPI leaks by design.
extern "C" const char* __asan_default_options() {  // NOLINT(readability-identifier-naming)
  return "detect_leaks=0";
}
