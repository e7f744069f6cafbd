// The exact mode's property tests on an emulated Hopper. A layout decides which products TMA can
// fetch, so its runs mix the two kinds of kernel in other ways than one rank's. PLAIT_DRAWS=20
// makes a long run.

#include <gtest/gtest.h>

#include "tests/cuda/emulator/emulated_device.h"
#include "tests/layouts/exact_draws.h"

namespace plait::testing {
namespace {

using namespace cuda::emulator;

// Its chips differ in their multiprocessors, and in the order in which warps run.
class ExactOnHopper : public ::testing::Test {
 protected:
  ~ExactOnHopper() override { EXPECT_TRUE(world().rank() > 0 || wgmmas_ > 0); }

  ExactDevice hopper() {
    const auto draw = [this](Dice& dice) {
      Installation installed = {.chip = hopper_chip, .exact = true, .checks_first_use = false};
      installed.chip.multiprocessors = dice.pick({2, 3, 6});
      installed.seed = dice.from(0, 1000);
      return [this, installed] { return std::make_unique<Counted>(installed, wgmmas_); };
    };
    return {.draw = draw,
            .leaf_size = exact::LeafSize::coarse,
            .sequences = {11, 131, 516},
            .most_samples = 3,
            .for_tensor_cores = true,
            .long_draws_from = 1000};
  }

 private:
  struct Counted : EmulatedDevice {
    Counted(const Installation& installed, Index& total)
        : EmulatedDevice(installed), total(total) {}
    ~Counted() override { total += wgmmas(); }

    Index& total;
  };

  Index wgmmas_ = 0;
};

TEST_F(ExactOnHopper, AnyCombinationAndAnyResumeHasOneRanksBits) {
  for (int draw = 0; draw < draws(2); ++draw) expect_one_ranks_bits_across_a_resume(draw, hopper());
}

TEST_F(ExactOnHopper, AnyScheduleIsRefusedOrHasOneRanksBits) {
  for (int draw = 0, accepted = 0; accepted < draws(1); ++draw) {
    accepted += expect_one_ranks_bits_if_accepted(draw, hopper()) ? 1 : 0;
  }
}

}  // namespace
}  // namespace plait::testing

// Open MPI leaks by design.
extern "C" const char* __asan_default_options() {  // NOLINT(readability-identifier-naming)
  return "detect_leaks=0";
}
