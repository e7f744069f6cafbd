#include "parallel/program/program.h"

#include <random>

#include <gtest/gtest.h>

#include "parallel/optimizer/settings.h"
#include "parallel/program/routine_writer.h"

namespace plait {
namespace {

TEST(LearningRate, WarmsUpThenDecays) {
  OptimizerSettings settings{.lr = 1, .min_lr = 0.2, .warmup_steps = 4, .decay_steps = 10};
  EXPECT_DOUBLE_EQ(learning_rate(settings, 1), 0.25);
  EXPECT_DOUBLE_EQ(learning_rate(settings, 4), 1);
  EXPECT_DOUBLE_EQ(learning_rate(settings, 6), 0.8);  // cos(pi / 3) is a half.
  EXPECT_DOUBLE_EQ(learning_rate(settings, 11), 0.2);
  settings.decay = Decay::linear;
  EXPECT_DOUBLE_EQ(learning_rate(settings, 7), 0.6);
  settings.decay = Decay::constant;
  EXPECT_DOUBLE_EQ(learning_rate(settings, 99), 1);
}

Tensor scratch(Program& program, Index floats) {
  return program.allocate(Allocation::Kind::scratch, DType::f32, 1, floats);
}

Range place_of(const Program& program, const Tensor& tensor) {
  return Range{0, tensor.bytes()}.shifted(program.buffers[tensor.buffer].offset);
}

TEST(MemoryPlan, AChainNeedsRoomForTwo) {
  Program program;
  RoutineWriter writer(program, Routine::gradients);
  Tensor last = scratch(program, 64);
  for (int link = 0; link < 10; ++link) {
    const Tensor next = scratch(program, 64);
    writer.run(kernel::Copy{std::exchange(last, next), next});
  }
  plan_memory(program);
  EXPECT_EQ(program.memory_bytes, 2 * 256);
}

TEST(MemoryPlan, ATransferHoldsItsBufferUntilItIsFinished) {
  Program program{.groups = mesh_groups({.mesh = {2}})};
  RoutineWriter writer(program, Routine::gradients);
  const Tensor sent = scratch(program, 64);
  const Tensor other = scratch(program, 64);
  const auto pending = writer.start(world_group, {Transfer::Kind::send, sent, {}, 1});
  writer.run(kernel::Zero{other});
  writer.finish(pending);
  plan_memory(program);
  EXPECT_TRUE(intersect(place_of(program, sent), place_of(program, other)).empty());
}

TEST(MemoryPlan, BuffersThatLiveTogetherNeverOverlap) {
  std::mt19937 dice(1);
  Program program;
  RoutineWriter writer(program, Routine::gradients);
  std::vector<Tensor> tensors = {program.allocate(Allocation::Kind::weights, DType::f32, 1, 100)};
  std::vector<Range> lives = {{0, 1000}};
  for (Index time = 0; time < 300; ++time) {
    const std::size_t read =
        tensors.size() - 1 - dice() % std::min<std::size_t>(20, tensors.size());
    lives[read].end = std::max(lives[read].end, time + 1);
    tensors.push_back(scratch(program, 1 + dice() % 1000));
    lives.push_back({time, time + 1});
    writer.run(kernel::Copy{tensors[read], tensors.back()});
  }
  plan_memory(program);
  for (std::size_t a = 0; a < tensors.size(); ++a) {
    ASSERT_LE(place_of(program, tensors[a]).end, program.memory_bytes);
    for (std::size_t b = 0; b < a; ++b) {
      ASSERT_TRUE(intersect(lives[a], lives[b]).empty() ||
                  intersect(place_of(program, tensors[a]), place_of(program, tensors[b])).empty());
    }
  }
}

}  // namespace
}  // namespace plait
