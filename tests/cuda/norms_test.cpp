// The norms of short rows, on the emulator. kernels_test.cpp compares them with the reference.

#include <gmock/gmock.h>

#include "kernels/check/check.h"
#include "tests/cuda/emulator/emulated_device.h"

namespace plait::cuda::emulator {
namespace {

// Gives the emulated device a fused kernel's parts one by one.
class PartByPart final : public HostDevice {
 public:
  PartByPart() : HostDevice("parts", "", {}, "") {}

  void prepare(const Kernel& /*kernel*/) override {}
  void launch(const Kernel& kernel) override {
    const auto launch_parts = [&]<class K>(const K& k) {
      if constexpr (kernel::Fused<K>) {
        for_each_part(k, [&](const Kernel& part) { emulated_.launch(part); });
      }
    };
    std::visit(launch_parts, kernel);
  }

 private:
  EmulatedDevice emulated_;
};

std::vector<KernelCase> cases_matching(const std::string& pattern) {
  std::vector<KernelCase> cases = kernel_cases();
  const auto is_wanted = ::testing::Matches(::testing::ContainsRegex(pattern));
  std::erase_if(cases, [&](const KernelCase& test) { return !is_wanted(test.name); });
  EXPECT_FALSE(cases.empty()) << pattern;
  return cases;
}

// The exact mode needs this, since a schedule can come between the two.
TEST(ShortNorms, QkNormAndRotationInOneLaunchHaveTheBitsOfTheirParts) {
  PartByPart parts;
  for (KernelCase& test : cases_matching(
           "^normalize_rotate(/|_backward/)(rms|widest|layer,partial)(,grid|,frozen)?/")) {
    EmulatedDevice fused;
    EXPECT_TRUE(run_case(fused, test) == run_case(parts, test)) << test.name;
    // Sums on a grid are cleared first.
    if (test.name.find(",grid/") == std::string::npos) {
      EXPECT_EQ(fused.counts().launches, 1) << test.name;
    }
  }
}

TEST(ShortNorms, AgreeOnALargeChipAndRepeatInAnyOrderOfBlocksWarpsAndLanes) {
  const Chip h100 = {132, 227 << 10};
  EmulatedDevice one({.chip = h100, .seed = 1}), other({.chip = h100, .seed = 2});
  for (KernelCase& test : cases_matching("^normalize(_rotate.*/|.*/heads,).*/bf16/strided")) {
    EXPECT_EQ(check_case(one, test).failure, "");
    EXPECT_TRUE(run_case(one, test) == run_case(other, test)) << test.name;
  }
}

}  // namespace
}  // namespace plait::cuda::emulator
