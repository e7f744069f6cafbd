// The kernels on wgmma and TMA, and their check at first use, run on the emulator.

#include <gmock/gmock.h>

#include "tests/cuda/emulator/emulated_device.h"
#include "tests/cuda/gpu/hopper_cases.h"

namespace plait::cuda::emulator {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Without libraries, as in the exact mode.
constexpr Installation hopper = {.chip = hopper_chip, .exact = true};

std::vector<KernelCase>& product_cases() {
  static std::vector<KernelCase> cases = plait::testing::aligned_product_cases();
  return cases;
}

// The shared cases of flash attention that the Hopper kernels are meant for.
std::vector<KernelCase>& attention_cases() {
  static std::vector<KernelCase> cases = [] {
    std::vector<KernelCase> all = kernel_cases();
    std::erase_if(all, [](const KernelCase& test) {
      const auto has = [&](const char* part) { return test.name.find(part) != test.name.npos; };
      return !test.name.starts_with("flash_attention") || !test.name.ends_with("bf16/round") ||
             has("explicit_mask") || has("_256") || has("decode") || has("soft_cap") ||
             has("_values");
    });
    return all;
  }();
  return cases;
}

KernelCase& named(const std::string& name) {
  for (auto* cases : {&product_cases(), &attention_cases()}) {
    const auto found = std::ranges::find(*cases, name + "/bf16/round", &KernelCase::name);
    if (found != cases->end()) return *found;
  }
  throw std::invalid_argument("There is no case " + name);
}

void expect_agreement_on_wgmma(EmulatedDevice& device, KernelCase& test) {
  const Index before = device.wgmmas();
  EXPECT_EQ(check_case(device, test).failure, "");
  EXPECT_GT(device.wgmmas(), before) << test.name;
}

TEST(HopperProducts, AgreeWithTheReferenceAndHaveTheBitsOfMmaSync) {
  EmulatedDevice device(hopper), ampere({.exact = true});
  for (KernelCase& test : product_cases()) {
    expect_agreement_on_wgmma(device, test);
    EXPECT_TRUE(run_case(device, test) == run_case(ampere, test)) << test.name;
  }
  EXPECT_EQ(ampere.wgmmas(), 0);
  EXPECT_THAT(device.fall_backs(), IsEmpty());
}

TEST(HopperProducts, KeepTheirBitsWhenALargeChipDividesTheDepth) {
  Installation h100 = hopper;
  h100.chip.multiprocessors = 132;
  EmulatedDevice large(h100), small(hopper);
  for (const char* name : {"matmul/deep,int64", "matmul/deep,int64,accumulate",
                           "grouped_matmul/a_bT,bf16", "grouped_matmul/aT_b,int64"}) {
    EXPECT_TRUE(run_case(large, named(name)) == run_case(small, named(name))) << name;
  }
  // Only a divided product has to clear its output first.
  EXPECT_EQ(large.counts().launches, small.counts().launches + 1);
}

// Batches, fused kernels' parts, and whatever TMA cannot fetch.
TEST(HopperProducts, TheSharedCasesAgreeWithTheReference) {
  EmulatedDevice device(hopper);
  for (KernelCase& test : kernel_cases()) {
    const bool multiplies = matmul_in(test.kernel) || test.name.starts_with("head_product");
    if (!multiplies || test.type != DType::bf16 || test.large) continue;
    const bool is_batch = test.name.starts_with("head_product") && test.name.ends_with("round");
    if (is_batch) {
      expect_agreement_on_wgmma(device, test);
    } else {
      EXPECT_EQ(check_case(device, test).failure, "");
    }
  }
  EXPECT_THAT(device.fall_backs(), IsEmpty());
}

TEST(HopperAttention, AgreesWithTheReference) {
  EmulatedDevice device(hopper);
  ASSERT_GT(attention_cases().size(), 80);
  for (KernelCase& test : attention_cases()) expect_agreement_on_wgmma(device, test);
  EXPECT_THAT(device.fall_backs(), IsEmpty());
}

TEST(HopperAttention, LeavesDecodingToItsOwnKernel) {
  EmulatedDevice device(hopper);
  int checked = 0;
  for (KernelCase& test : kernel_cases()) {
    if (!test.name.starts_with("flash_attention/decode")) continue;
    EXPECT_EQ(check_case(device, test).failure, "") << test.name;
    ++checked;
  }
  EXPECT_GE(checked, 8);
  EXPECT_EQ(device.wgmmas(), 0);
}

TEST(HopperAttention, HasTheSameBitsInAnyOrderAndOnAnyNumberOfBlocks) {
  Installation other = hopper;
  other.chip.multiprocessors = 5;
  other.seed = 1;
  EmulatedDevice one(hopper), another(other);
  for (const char* name : {"flash_attention/tiles_64,many_heads",
                           "flash_attention_backward/by_query_head,tiles_64,many_heads"}) {
    EXPECT_TRUE(run_case(one, named(name)) == run_case(another, named(name))) << name;
  }
}

TEST(HopperAttention, LeavesACapAndTwoHeadSizesToTheAmpereKernels) {
  EmulatedDevice device(hopper);
  int checked = 0;
  for (KernelCase& test : kernel_cases()) {
    if (!test.name.ends_with("/soft_cap,dropout/bf16/round") &&
        !test.name.ends_with("/narrow_values/bf16/round"))
      continue;
    if (!test.name.starts_with("flash_attention")) continue;
    EXPECT_EQ(check_case(device, test).failure, "");
    ++checked;
  }
  EXPECT_EQ(checked, 4);
  EXPECT_EQ(device.wgmmas(), 0);
}

TEST(HopperAttention, LeavesCudnnOnlyTheForwardPass) {
  EmulatedDevice device({.chip = hopper_chip, .cudnn_forward = true, .cudnn_backward = true});
  EXPECT_EQ(check_case(device, named("flash_attention/causal")).failure, "");
  EXPECT_EQ(device.wgmmas(), 0);
  expect_agreement_on_wgmma(device, named("flash_attention_backward/causal"));
  EXPECT_EQ(device.counts().attentions, 1);
}

// Further launches add up the heads' gradients.
TEST(SharedKeys, GetABlockForEachQueryHeadOnAChipThatTheyWouldNotFill) {
  for (const bool has_wgmma : {false, true}) {
    const auto launches = [&](int multiprocessors) {
      EmulatedDevice device({.chip = {multiprocessors, 227 << 10, 9, has_wgmma}});
      KernelCase& test = named("flash_attention_backward/tiles_64,many_heads");
      EXPECT_EQ(check_case(device, test).failure, "");
      return device.counts().launches;
    };
    EXPECT_GT(launches(132), launches(2));
  }
}

constexpr const char* dense = "matmul/a_b,int64,141x29x459";
constexpr const char* grouped = "grouped_matmul/aT_b,fp32";
constexpr const char* forward = "flash_attention/tiles_64,many_heads";
constexpr const char* backward = "flash_attention_backward/tiles_64,many_heads";

TEST(HopperDeathTest, AMissingWaitOrFenceIsCaught) {
  using enum Planted;
  const std::pair<const char*, std::vector<Planted>> faults_by_case[] = {
      {dense, {late_wgmma_wait, no_proxy_fence, no_warpgroup_sync, no_cluster_sync}},
      {grouped, {no_proxy_fence, no_warpgroup_sync}},
      {forward, {late_wgmma_wait}},
      {backward, {late_wgmma_wait}}};
  EmulatedDevice device(hopper);
  for (auto [name, faults] : faults_by_case) {
    KernelCase& test = named(name);
    ASSERT_EQ(check_case(device, test).failure, "");
    faults.insert(faults.end(), {no_wait_until_full, no_wait_until_empty, no_wgmma_wait,
                                 no_wgmma_fence, no_barrier_fence, lost_box});
    for (const Planted planted : faults) {
      const auto run = [&] {
        device.plant(planted);
        // A race shows only in some orders.
        for (int order = 0; order < 20; ++order) {
          if (!check_case(device, test).failure.empty()) fault("the result is wrong");
        }
      };
      EXPECT_DEATH(run(), "GPU faulted|AddressSanitizer")
          << name << ", " << static_cast<int>(planted);
    }
  }
}

TEST(FirstUse, AKernelThatIsWrongOrStallsGivesWayToTheAmpereOne) {
  for (const auto& [planted, cause] :
       {std::pair{Planted::no_swizzle, "another result"}, {Planted::lost_box, "stalled"}}) {
    for (const char* name : {dense, grouped, forward, backward}) {
      Installation faulty = hopper;
      faulty.planted = planted;
      EmulatedDevice device(faulty);
      EXPECT_EQ(check_case(device, named(name)).failure, "");
      EXPECT_EQ(check_case(device, named(name)).failure, "");
      EXPECT_THAT(device.fall_backs(), ElementsAre(HasSubstr(cause))) << name;
      EXPECT_EQ(device.wgmmas(), 0) << name;
    }
  }
}

}  // namespace
}  // namespace plait::cuda::emulator
