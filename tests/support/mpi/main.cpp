#include <cstdio>
#include <memory>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

// Stands in for the usual printer on all ranks but the first.
class FailurePrinter : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& test) override { test_ = &test; }

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (!result.failed()) return;
    fmt::print("[  FAILED  ] on rank {}: {}.{}\n{}:{}: {}\n", world().rank(),
               test_ != nullptr ? test_->test_suite_name() : "",
               test_ != nullptr ? test_->name() : "",
               result.file_name() != nullptr ? result.file_name() : "", result.line_number(),
               result.message());
    std::fflush(stdout);
  }

  const ::testing::TestInfo* test_ = nullptr;
};

// Fails a test on rank 0 if it failed anywhere, so that the summary is the job's.
class Verdict : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& test) override {
    const auto verdicts = world().group().exchange(test.result()->Failed() ? "failed" : "");
    if (world().rank() != 0) return;
    for (int rank = 1; rank < world().size(); ++rank) {
      EXPECT_EQ(verdicts[rank], "") << "on rank " << rank;
    }
  }
};

}  // namespace

World& world() {
  static World instance;
  return instance;
}

}  // namespace plait::testing

int main(int argc, char** argv) {
  using plait::testing::world;
  testing::InitGoogleTest(&argc, argv);
  if (GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();  // That needs no MPI.
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (world().rank() != 0) {
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new plait::testing::FailurePrinter);
  }
  listeners.Append(new plait::testing::Verdict);
  world().set_timeout(120);
  return world().run([] { return RUN_ALL_TESTS(); });
}
