// A program's steady state is a loop.

#include <gmock/gmock.h>

#include "parallel/program/program.h"
#include "tests/layouts/harness/trial.h"

namespace plait::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using enum PipelineOrder;

Program program_of(const Layout& layout, int micro_batches, int rank) {
  const Trial trial = on_layout(make_trial(small_model("gpt2", 0.1)), layout, 1);
  return compile_training(with_micro_batches(trial.workload, micro_batches), rank);
}

Index bytes_in(const Program& program) {
  Index bytes = program.buffers.size() * sizeof(Allocation);
  for (const auto& routine : program.routines) bytes += routine.size() * sizeof(Instruction);
  for (const Loop& loop : program.loops) {
    bytes += loop.offsets_of_turn.size() * sizeof(int);
    for (const auto& offsets : loop.offsets) bytes += offsets.size() * sizeof(offsets[0]);
  }
  return bytes;
}

// Where no two turns share their offsets, those are what grows.
TEST(ProgramSize, AMicroBatchAddsLessThanAHundredthOfWhatWritingItOutWould) {
  for (const Layout& layout :
       {Layout{}, Layout{2, 1, 2, 3}, Layout{1, 4}, Layout{2, 3, 1, 2, zero_bubble},
        Layout{1, 2, 1, 0, interleaved, 3}}) {
    for (const int rank : {0, layout.ranks() - 1}) {
      const auto bytes_for = [&](int count) { return bytes_in(program_of(layout, count, rank)); };
      const Index written_out = bytes_for(2) - bytes_for(1);
      EXPECT_LT(bytes_for(960) - bytes_for(120), 840 * written_out / 100) << layout.ranks();
    }
  }
}

TEST(ProgramSize, ALoopNeedsNoMoreScratchMemoryThanTheMicroBatchesWrittenOut) {
  const auto scratch = [](const Program& program) {
    return memory_of(program, Allocation::Kind::scratch);
  };
  const Program written_out = program_of({}, 4, 0);
  ASSERT_EQ(written_out.loop(Routine::gradients).turns, 0);
  EXPECT_EQ(scratch(program_of({}, 400, 0)), scratch(written_out));
}

TEST(Printer, ShowsRoutinesActionsTransfersAndTheLoop) {
  EXPECT_THAT(to_string(program_of({.pipeline = 2}, 100, 0)),
              AllOf(HasSubstr("gradients\n"), HasSubstr("  forward of stage 0, micro-batch 0\n"),
                    HasSubstr("start pipeline send"), HasSubstr("  repeat "),
                    HasSubstr("micro-batch 99\n"), HasSubstr("update\n")));
}

}  // namespace
}  // namespace plait::testing
