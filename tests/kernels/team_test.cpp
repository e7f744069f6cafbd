#include "kernels/cpu/team.h"

#include <atomic>
#include <chrono>
#include <thread>

#include <gmock/gmock.h>

namespace plait::cpu {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Gives up in the end, so that a fault fails the test and does not hang it.
template <class Condition>
void wait_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

TEST(Team, AnIdleWorkerTakesAllButTheFirstPieceOfAStalledOne) {
  Team team(2);
  team.reserve(16);
  std::atomic<int> started = 0;
  std::vector<int> runners(4);
  std::vector<float*> scratches(4);
  team.run(2, [&](const Worker& worker) {
    if (worker.index() == 0) return wait_until([&] { return started > 0; });
    worker.run_stealable(4, [&](Index piece, Worker runner) {
      ++started;
      if (piece == 0) wait_until([&] { return started == 4; });
      runners[piece] = runner.index();
      scratches[piece] = runner.take(16);
    });
  });
  EXPECT_THAT(runners, ElementsAre(1, 0, 0, 0));
  float* helpers = team.worker(0, 2).take(16);
  EXPECT_THAT(scratches, ElementsAre(team.worker(1, 2).take(16), helpers, helpers, helpers));
}

TEST(Team, EveryPieceHasRunExactlyOnceWhenRunStealableReturns) {
  constexpr int workers = 5;
  const Team team(workers);
  for (int job = 0; job < 20; ++job) {
    team.run(workers, [&](const Worker& worker) {
      // Unequal parts, so that most workers steal while queues open and close.
      for (int round = 0; round <= 20 * ((worker.index() + job) % workers); ++round) {
        std::vector<int> runs(round % 7);
        worker.run_stealable(std::ssize(runs), [&](Index piece, const Worker&) {
          std::this_thread::yield();
          ++runs.at(piece);
        });
        EXPECT_THAT(runs, Each(1));
      }
    });
  }
}

}  // namespace
}  // namespace plait::cpu
