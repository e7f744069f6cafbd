// The loss where a block holds all of a row, or only some of it.

#include <gmock/gmock.h>

#include "kernels/check/builder.h"
#include "tests/cuda/emulator/emulated_device.h"

namespace plait::cuda::emulator {
namespace {

// In bytes of shared memory. A row of 50,001 logits fits the first, in bf16 fits the second with
// the registers, and in part is read again with the others. In 256 only the reductions have room.
constexpr Index rooms[] = {227 << 10, 40 << 10, 5000, 256};

std::vector<KernelCase> losses(bool on_grid) {
  std::vector<KernelCase> cases;
  using enum check::Storage;
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const check::Storage storage : {dense, round}) {
      check::CaseBuilder b(cases, type, storage, /*seed=*/cases.size());
      const int width = b.width(50001);
      const Tensor logits = b.input(3, width, 20);
      b.add("in_place",
            kernel::Loss{.logits = logits,
                         .targets = b.ids(3, [&](Index r) { return r * (width - 1) / 2; }),
                         .weights = b.contiguous(DType::f32, 3, 1, b.uniform(0.5, 1)),
                         .total = on_grid ? b.steps(1, 1) : b.scalar(2.5),
                         .gradient = logits,
                         .grid = on_grid ? b.grid(0x1p30F) : SumGrid{}});
    }
  }
  return cases;
}

TEST(EmulatedLoss, AgreesWithTheReferenceHoweverMuchOfARowIsHeld) {
  for (const bool on_grid : {false, true}) {
    for (KernelCase& test : losses(on_grid)) {
      for (const Index room : rooms) {
        EmulatedDevice device({.chip = {1, room}});
        EXPECT_EQ(check_case(device, test).failure, "") << room;
      }
    }
  }
}

TEST(EmulatedLoss, OnAGridHasTheSameBitsHoweverMuchOfARowIsHeld) {
  for (KernelCase& test : losses(/*on_grid=*/true)) {
    EmulatedDevice roomy({.chip = {1, rooms[0]}});
    const KernelCase::Memory expected = run_case(roomy, test);
    for (const Index room : std::span(rooms).subspan(1)) {
      EmulatedDevice device({.chip = {1, room}});
      EXPECT_TRUE(run_case(device, test) == expected) << test.name << " in " << room;
    }
  }
}

}  // namespace
}  // namespace plait::cuda::emulator
