// How long the host sleeps while it waits for a device.

#include <algorithm>
#include <chrono>
#include <ctime>

#include <gtest/gtest.h>

#include "tests/support/mpi/world.h"

namespace {

using std::chrono::microseconds;

thread_local int sleeps = 0;
thread_local microseconds longest_sleep{0};

}  // namespace

// Records what is asked for, which unlike the time taken does not depend on the machine's load.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int nanosleep(const timespec* wanted, timespec* left) {
  ++sleeps;
  longest_sleep =
      std::max(longest_sleep, microseconds(wanted->tv_sec * 1'000'000 + wanted->tv_nsec / 1000));
  return clock_nanosleep(CLOCK_MONOTONIC, 0, wanted, left) == 0 ? 0 : -1;
}

namespace plait::testing {
namespace {

TEST(Waiting, HostSleepsOnlyBrieflyHoweverLongTheDeviceTakes) {
  ProcessGroup& group = world().group();
  sleeps = 0;
  longest_sleep = {};
  const auto step_end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  group.wait_until([&] { return sleeps > 0 && std::chrono::steady_clock::now() > step_end; },
                   "device work");
  EXPECT_LE(longest_sleep.count(), 50);
}

}  // namespace
}  // namespace plait::testing
