// The plug-in's use of NCCL on two ranks, and the mock's refusal of what NCCL's manual forbids.

#include "tests/cuda/runtime/mock_test.h"
#include "tests/support/scratch_folder.h"

namespace plait::cuda {
namespace {

using enum Transfer::Kind;
using ::testing::Each;

class Links : public MockTest {
 protected:
  // Two communicators, as for two axes.
  void connect() {
    device = open();
    bench.emplace(*device);
    first = device->connect(world().group());
    second = device->connect(world().group());
    x = bench->filled(1, 4, ones);
    y = bench->filled(1, 4, ones);
  }

  void sum_both_at_once() const {
    const Ticket of_x = first->start({all_reduce, x, x}), of_y = second->start({all_reduce, y, y});
    first->finish(of_x);
    second->finish(of_y);
  }

  void expect_eager_and_captured_sums() {
    sum_both_at_once();
    device->capture([&] { sum_both_at_once(); })();
    EXPECT_THAT(bench->read(x), Each(4));
    EXPECT_THAT(bench->read(y), Each(4));
  }

  std::unique_ptr<Device> device;
  std::optional<Workbench> bench;
  std::unique_ptr<Communicator> first, second;
  Tensor x, y;
};

TEST_F(Links, OverlapWhereNcclOrdersTheirLaunches) {
  connect();
  expect_eager_and_captured_sums();
  EXPECT_EQ(knobs().nccl_streams.size(), 2);
  EXPECT_EQ(knobs().nccl_registrations, 0);
}

TEST_F(Links, ShareAStreamBefore226) {
  knobs().nccl_version = 22501;
  connect();
  expect_eager_and_captured_sums();
  EXPECT_EQ(knobs().nccl_streams.size(), 1);
}

TEST_F(Links, UsersVariablesWinAndTheOrderStillHolds) {
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "0", 1);
  setenv("NCCL_GRAPH_REGISTER", "1", 1);
  connect();
  expect_eager_and_captured_sums();
  EXPECT_STREQ(std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT"), "0");
  EXPECT_EQ(knobs().nccl_streams.size(), 1);
  EXPECT_EQ(knobs().nccl_registrations, 2);
}

TEST_F(Links, UsersConfigurationFileWins) {
  const plait::testing::ScratchFolder folder;
  const auto file =
      folder.write("nccl.conf", "#NCCL_GRAPH_REGISTER=1\nNCCL_LAUNCH_ORDER_IMPLICIT=0");
  setenv("NCCL_CONF_FILE", file.c_str(), 1);
  connect();
  expect_eager_and_captured_sums();
  // NCCL reads from the file only what the environment lacks.
  EXPECT_EQ(std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT"), nullptr);
  EXPECT_STREQ(std::getenv("NCCL_GRAPH_REGISTER"), "0");
}

TEST_F(Links, PlantedUnorderedPairFails) {
  connect();
  // Each link has taken a stream of its own, trusting in this.
  unsetenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  const auto one_after_the_other = [&] {
    first->run({all_reduce, x, x});
    second->run({all_reduce, y, y});
  };
  device->capture(one_after_the_other)();
  EXPECT_THAT(bench->read(y), Each(2));
  EXPECT_THAT([&] { device->capture([&] { sum_both_at_once(); }); }, fails("no order"));
}

TEST_F(Links, PlantedTransferThatOnlyOneRankCapturesFails) {
  connect();
  const auto sum = [&] { first->run({all_reduce, x, x}); };
  const std::function<void()> step = world().rank() == 0 ? device->capture(sum) : sum;
  EXPECT_THAT(
      [&] {
        step();
        bench->read(x);
      },
      fails("ranks disagree"));
}

TEST_F(Links, NormalExitDeliversTheLastSend) {
  connect();
  const Tensor seven = bench->filled(1, 4, [](Index) { return 7; });
  first->run(world().rank() == 0 ? Transfer{.kind = send, .input = seven, .peer = 1}
                                 : Transfer{.kind = receive, .output = x, .peer = 0});
  first.reset();
  second.reset();
  EXPECT_THAT(bench->read(x), Each(world().rank() == 0 ? 1 : 7));
  EXPECT_EQ(knobs().nccl_finalized, 2);
  EXPECT_EQ(knobs().nccl_aborts, 0);
}

TEST_F(Links, CanCloseBeforeTheGraphThatUsesThem) {
  connect();
  const auto replay = device->capture([&] { first->run({all_reduce, x, x}); });
  first.reset();
  EXPECT_EQ(knobs().nccl_finalized, 1);
  EXPECT_THAT(replay, fails("communicator has closed"));
}

TEST_F(Links, AreAbortedWhenTheRunFails) {
  device = open();
  const auto fail_while_connected = [&] {
    const auto link = device->connect(world().group());
    fail("Mine.");
  };
  EXPECT_THAT(fail_while_connected, fails("Mine."));
  EXPECT_EQ(knobs().nccl_aborts, 1);
  EXPECT_EQ(knobs().nccl_finalized, 0);
}

TEST_F(Links, AsynchronousErrorSurfacesWhereTheHostWaits) {
  connect();
  EXPECT_NO_THROW(device->idle(Stream::compute));
  knobs().nccl_broken = true;
  EXPECT_THAT([&] { device->idle(Stream::compute); }, fails("remote process exited"));
  first.reset();
  EXPECT_EQ(knobs().nccl_aborts, 1);
}

TEST_F(Links, FailingRunAbortsStuckTransfersBeforeItFreesMemory) {
  device = open();
  first = device->connect(world().group());
  const auto fail_holding_memory = [&] {
    const auto memory = device->allocate(8);
    fail("Too late.");
  };
  EXPECT_THROW(fail_holding_memory(), RunError);
  EXPECT_EQ(knobs().nccl_aborts, 0);
  knobs().nccl_stuck = true;
  EXPECT_THROW(fail_holding_memory(), RunError);
  EXPECT_EQ(knobs().nccl_aborts, 1);
}

TEST_F(Links, FailedCaptureLeavesTheStreamUsable) {
  connect();
  EXPECT_THAT([&] { device->capture([] { fail("Mine."); }); }, fails("Mine."));
  EXPECT_THAT([&] { device->capture([&] { first->start({all_reduce, x, x}); }); },
              fails("unjoined"));
  EXPECT_THAT(bench->read(x), Each(1));
}

TEST_F(Links, RanksOnOneGpuGetNcclOnlyWithHostIdsOfTheirOwn) {
  knobs().gpus = 1;
  EXPECT_EQ(open()->connect(world().group()), nullptr);
  // Devices that have not joined do not know, and NCCL refuses them.
  EXPECT_THAT([] { open_cuda_device({})->connect(world().group()); }, fails("Duplicate GPU"));
  setenv("NCCL_HOSTID", std::to_string(world().rank()).c_str(), 1);
  connect();
  ASSERT_NE(first, nullptr);
  expect_eager_and_captured_sums();
  EXPECT_LT(device->available_memory(), knobs().memory / 2);
}

}  // namespace
}  // namespace plait::cuda
