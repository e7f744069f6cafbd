#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

#ifndef __SANITIZE_ADDRESS__  // It holds on to freed memory.

constexpr Index mebibyte = 1 << 20;

TEST(Memory, IsFlatOverTwoThousandSteps) {
  const TinyRun run;
  run.train(2000, {2,
                   {"model.layers=1", "train.global_batch=2", "checkpoint.every=100",
                    "data.validation=0.1", "train.eval_every=100"}});
  const std::vector<StepMetrics> metrics = run.metrics();
  EXPECT_LT(metrics.at(1999).peak_memory_bytes - metrics.at(399).peak_memory_bytes, mebibyte / 2);
}

TEST(Memory, AndTheBytesReadAreTheSameForTenTimesTheCorpus) {
  const auto cost_of = [](Index bytes) {
    const TinyRun run;
    const std::filesystem::path tokens = run.scratch().write("tokens.bin", "");
    std::filesystem::resize_file(tokens, bytes);
    const Outcome outcome =
        run_command(joined({"sh", "-c", "\"$@\" >&2 && cat /proc/$$/io", "sh"},
                           run.command(50, {1, {"data.train=" + tokens.string()}})));
    const Index bytes_read = std::stoll(outcome.out.substr(outcome.out.find("rchar:") + 6));
    return std::pair(bytes_read, run.metrics().back().peak_memory_bytes);
  };
  const auto [small_read, small_memory] = cost_of(200 * mebibyte);
  const auto [large_read, large_memory] = cost_of(2000 * mebibyte);
  EXPECT_NEAR(large_read, small_read, mebibyte / 16.0);
  EXPECT_NEAR(large_memory, small_memory, mebibyte);
}

#endif

}  // namespace
}  // namespace plait::testing
