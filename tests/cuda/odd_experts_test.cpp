// Experts whose width is no multiple of 8, on the emulator.

#include <gtest/gtest.h>

#include "kernels/check/builder.h"
#include "tests/cuda/emulator/emulated_device.h"

namespace plait::cuda::emulator {
namespace {

// Of the second product of two experts, each of which has every other token. The activations' rows
// are padded, as in a program.
int launches(int width, Index expected_rows) {
  constexpr int tokens = 128, outputs = 128;
  std::vector<KernelCase> cases;
  check::CaseBuilder b(cases, DType::bf16, check::Storage::round, /*seed=*/0);
  const kernel::RouteTokens routes{
      b.matrix(DType::f32, tokens, 2, [](Index r, Index c) { return r % 2 == c; }),
      {.size = tokens},
      {2, b.contiguous(DType::i32, 1, 3), b.contiguous(DType::i32, tokens, 2),
       b.contiguous(DType::i32, tokens, 1), /*first=*/0, expected_rows}};
  b.run_before(routes);
  b.add("down",
        kernel::GroupedMatmul{{.a = b.input(tokens, b.width(width)).slice_columns({0, width}),
                               .b = b.contiguous(DType::bf16, 2 * outputs, width, b.uniform()),
                               .transpose_b = true,
                               .out = b.output(tokens, outputs)},
                              routes.routing});
  EmulatedDevice device;
  EXPECT_EQ(check_case(device, cases[0]).failure, "");
  return device.counts().launches;
}

TEST(Dispatch, OddExpertsWeightsAreCopiedToAlignedRowsUnlessTheRoundIsUsuallyEmpty) {
  const int aligned = launches(136, /*expected_rows=*/128);
  EXPECT_EQ(launches(131, 128), aligned + 1);
  EXPECT_EQ(launches(131, 0), aligned);
}

}  // namespace
}  // namespace plait::cuda::emulator
