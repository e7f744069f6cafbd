// The emulator must catch what a GPU would punish.

#include <cmath>
#include <set>

#include <gtest/gtest.h>

#include "core/dtype.h"
#include "kernels/cuda/simt/warp.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/emulator/tensor_core.h"

namespace plait::cuda::emulator {
namespace {

float* shared_floats() { return reinterpret_cast<float*>(shared_memory()); }

// What thread 0 reads of thread `writer`'s store, over many schedules: 1, or 0 if it came too
// early.
std::set<bool> outcomes(int writer, void (*between)()) {
  std::set<bool> seen;
  Machine(0).run({64, 64, 4}, [&] {
    if (thread_index() == writer) *shared_floats() = 1;
    between();
    if (thread_index() == 0) seen.insert(*shared_floats() == 1);
  });
  return seen;
}

TEST(Emulator, ShowsAMissingBarrier) {
  const std::set<bool> always = {true}, sometimes = {false, true};
  EXPECT_EQ(outcomes(40, sync_block), always);
  EXPECT_EQ(outcomes(40, sync_warp), sometimes);
  EXPECT_EQ(outcomes(7, sync_warp), always);
  EXPECT_EQ(outcomes(7, [] {}), sometimes);
}

TEST(Emulator, AsynchronousCopyArrivesOnlyAtItsWait) {
  alignas(16) const float source[4] = {5, 6, 7, 8};
  Machine(0).run({1, 32, 32}, [&] {
    if (thread_index() != 0) return;
    copy_async(shared_memory(), source, true);
    copy_async(shared_memory() + 16, nullptr, false);
    EXPECT_TRUE(std::isnan(shared_floats()[3]));
    wait_for_copies();
    EXPECT_EQ(shared_floats()[3], 8);
    EXPECT_EQ(shared_floats()[4], 0);
  });
}

// sum + a . b, as the tensor cores compute it.
float step(float sum, std::vector<std::pair<float, float>> factors) {
  std::array<Bf16Line, step_rows> a = {};
  Bf16Line b = {};
  for (std::size_t k = 0; k < factors.size(); ++k) {
    a[3][k] = float_to_bf16(factors[k].first);
    b[k] = float_to_bf16(factors[k].second);
  }
  SumColumn sums = {0, 0, 0, sum};
  multiply_step(a, {&b, 1}, {&sums, 1});
  return sums[3];
}

TEST(EmulatedTensorCore, CutsEachTermAndThenTheTotal) {
  using Factors = std::vector<std::pair<float, float>>;
  // Two bits beyond fp32's are kept of each term, and no more.
  EXPECT_EQ(step(1, Factors(16, {0x1p-25F, 1})), 1 + 0x1p-21F);
  EXPECT_EQ(step(1, Factors(16, {0x1p-26F, 1.5F})), 1);
  // The total is not rounded to the nearest, but toward zero.
  EXPECT_EQ(step(1, Factors(3, {0x1p-25F, 1})), 1);
  EXPECT_EQ(step(-1, Factors(3, {-0x1p-25F, 1})), -1);
  EXPECT_EQ(step(1, {{-0x1p-25F, 1}}), 1 - 0x1p-24F);
  // 1.5 x 1.5 has the exponent 0, and 2.25 x 1 has 1.
  EXPECT_EQ(step(0, {{1.5F, 1.5F}, {-1.5F, 1.5F}, {0x1p-25F, 1}}), 0x1p-25F);
  EXPECT_EQ(step(0, {{2.25F, 1}, {-2.25F, 1}, {0x1p-25F, 1}}), 0);
  // A zero has no exponent to align to.
  EXPECT_EQ(step(0x1p-40F, {{0, 0x1p100F}}), 0x1p-40F);
  EXPECT_TRUE(std::isnan(step(1, {{INFINITY, 0}})));
  EXPECT_EQ(step(1, {{0x1p100F, -0x1p100F}}), -INFINITY);
}

TEST(EmulatorDeathTest, AbortsOnWhatHangsOrFaults) {
  const auto run = [](void (*body)()) { Machine(0).run({1, 64, 32}, body); };
  EXPECT_DEATH(run([] { warp_index() == 0 ? sync_block() : void(); }), "only some warps");
  EXPECT_DEATH(run([] { lane_index() < 16 ? sync_warp() : void(); }), "different instructions");
  EXPECT_DEATH(run([] { load_matrices(shared_memory() + 8, false); }), "not aligned");
  EXPECT_DEATH(run([] { load_matrices(shared_memory() + 32, false); }), "outside shared memory");
}

}  // namespace
}  // namespace plait::cuda::emulator
