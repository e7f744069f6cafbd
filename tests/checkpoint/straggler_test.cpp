#include "launcher/training/straggler.h"

#include <vector>

#include <gtest/gtest.h>

namespace plait::testing {
namespace {

KernelTimes step_of(const std::vector<KernelWork>& ranks) {
  KernelTimes all;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    all = merge(all, kernel_times_of(rank, ranks[rank]));
  }
  return all;
}

// Those that are named in 20 steps that take turns.
std::vector<Straggler> named_in(const std::vector<KernelTimes>& steps) {
  StragglerWatch watch;
  std::vector<Straggler> named;
  for (std::size_t step = 0; step < 20; ++step) {
    if (const auto straggler = watch.note(steps[step % steps.size()])) named.push_back(*straggler);
  }
  return named;
}

TEST(Straggler, IsNamedOnceWithItsSlowdown) {
  const auto named = named_in({step_of({{1, 9}, {1, 9}, {1.5, 9}, {1, 9}}), KernelTimes{}});
  ASSERT_EQ(named.size(), 1);
  EXPECT_EQ(named[0].rank, 2);
  EXPECT_DOUBLE_EQ(named[0].slowdown, 1.5);
}

TEST(Straggler, IsNoRankThatHasOtherWorkOrIsSlowOnlyNowAndThen) {
  EXPECT_TRUE(named_in({step_of({{1, 9}, {2, 18}})}).empty()) << "More work";
  EXPECT_TRUE(named_in({step_of({{1, 9}, {1.1, 1}})}).empty()) << "Little arithmetic";
  EXPECT_TRUE(named_in({step_of({{1, 9}, {2, 9}}), step_of({{2, 9}, {1, 9}})}).empty());
  EXPECT_TRUE(named_in({step_of({{1, 9}, {2, 9}}), step_of({{1, 9}, {1.01, 9}})}).empty());
  EXPECT_TRUE(named_in({step_of({{0.001, 9}, {0.003, 9}})}).empty()) << "Too short to tell";
}

}  // namespace
}  // namespace plait::testing
