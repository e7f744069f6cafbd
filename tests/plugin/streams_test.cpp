#include <cmath>
#include <vector>

#include <gmock/gmock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "parallel/ranks/connect.h"
#include "tests/plugin/deferred/device.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

using ::testing::Each;

constexpr Index count = 7;

void synchronize(Device& device) {
  world().group().wait_until([&] { return device.idle(Stream::compute); }, "the device");
}

// Three rounds of "double, then sum over the ranks", once by each kind of collective.
std::vector<float> double_and_sum(const deferred::Options& options) {
  const std::unique_ptr<Device> device = deferred::open(options);
  const std::shared_ptr<void> memory = device->allocate(2 * count * 4);
  const std::shared_ptr<Communicator> ranks = connect(*device, world().group());
  EXPECT_EQ(can_capture(*ranks), options.own_communicator);
  const Tensor both = Tensor::at(memory.get(), DType::f32, 2 * count, 1);
  const Tensor x = both.slice_rows({0, count});
  const Tensor y = both.slice_rows({count, 2 * count});
  const Tensor own = x.slice_rows(shard_of(count, ranks->size(), ranks->rank()));
  const Kernel twice = kernel::Sum{.x = x, .residual = x, .out = y};
  device->prepare(twice);

  std::vector<float> values(count, 1);
  device->upload(values.data(), x.data(), x.bytes(), Stream::compute);
  const auto enqueue = [&] {
    device->launch(twice);
    ranks->run({Transfer::Kind::all_reduce, y, x});
    device->launch(twice);
    ranks->run({Transfer::Kind::reduce_scatter, y, own});
    ranks->run({Transfer::Kind::all_gather, own, x});
  };
  const std::function<void()> round = can_capture(*ranks) ? device->capture(enqueue) : enqueue;
  for (int i = 0; i < 3; ++i) round();
  device->download(x.data(), values.data(), x.bytes(), Stream::compute);
  synchronize(*device);
  return values;
}

float expected() { return std::pow(2.0F * world().size(), 6); }

TEST(DeferredStreams, TransfersAreRightInAnyOrderThatEventsAllow) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const deferred::Options options{seed * 100 + world().rank(), seed % 2 == 0};
    EXPECT_THAT(double_and_sum(options), Each(expected())) << seed;
  }
}

TEST(DeferredMemory, StartsAsNanAndIsNotTheHosts) {
  const std::unique_ptr<Device> device = deferred::open({});
  const std::shared_ptr<void> memory = device->allocate(4);
  float value = 0;
  device->download(memory.get(), &value, 4, Stream::compute);
  synchronize(*device);
  EXPECT_TRUE(std::isnan(value));
  // The kernel reports the fault that the program would die of.
  int ends[2];
  EXPECT_EQ(pipe(ends), 0);
  EXPECT_EQ(syscall(SYS_write, ends[1], memory.get(), 4), -1);
  close(ends[0]);
  close(ends[1]);
}

}  // namespace
}  // namespace plait::testing
