// What the plug-in must do on a GPU, through the device's interface alone. Without a GPU these
// tests skip. They also run against the mock libraries, which shows that the tests are sound.

#include <cmath>
#include <cstdlib>
#include <set>

#include <gmock/gmock.h>

#include "core/error.h"
#include "kernels/check/check.h"
#include "kernels/registry.h"
#include "parallel/ranks/connect.h"
#include "tests/cuda/gpu/attention_cases.h"
#include "tests/cuda/gpu/hopper_cases.h"
#include "tests/cuda/gpu/workbench.h"

namespace plait::testing {
namespace {

using enum Transfer::Kind;
using ::testing::Each;
using ::testing::ElementsAreArray;

class Gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      open(/*deterministic=*/true);
    } catch (const InputError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void open(bool deterministic, bool exact = false) {
    bench.reset();
    device = open_device("cuda", {.local_rank = world().local_rank(),
                                  .local_ranks = world().local_ranks(),
                                  .deterministic = deterministic,
                                  .exact = exact});
    device->join(world().group());
    bench.emplace(*device);
  }

  void expect_agreement(bool of_products) {
    int checked = 0;
    for (KernelCase& test : kernel_cases()) {
      if ((test.name.starts_with("matmul") || test.name.starts_with("head_product")) !=
              of_products ||
          test.type == DType::fp8) {
        continue;
      }
      EXPECT_EQ(check_case(*device, test).failure, "");
      ++checked;
    }
    EXPECT_GT(checked, 100);
  }

  std::unique_ptr<Device> device;
  std::optional<Workbench> bench;
};

TEST_F(Gpu, MatrixProductsAgreeWithTheReference) { expect_agreement(true); }
TEST_F(Gpu, OwnProductsAgreeWithTheReference) {
  open(/*deterministic=*/true, /*exact=*/true);
  expect_agreement(true);
}
TEST_F(Gpu, OtherKernelsAgreeWithTheReference) { expect_agreement(false); }

// racecheck is too slow for all cases. It gets each kernel's first, and those of some other paths.
class GpuRaces : public Gpu {};

TEST_F(GpuRaces, AFewCasesAgreeWithTheReference) {
  std::set<std::string> named = {"column_sum/tall,accumulate", "embed_backward/frequent_ids",
                                 "flash_attention/decode", "matmul/plain,accumulate_bf16"};
  std::set<std::string_view> kernels;
  for (KernelCase& test : kernel_cases()) {
    if (test.large || !test.name.ends_with("/bf16/round") || !has_type(*device, test.type))
      continue;
    const bool is_named = named.erase(test.name.substr(0, test.name.rfind("/bf16"))) > 0;
    if (!kernels.insert(name_of(test.kernel)).second && !is_named) continue;
    EXPECT_EQ(check_case(*device, test).failure, "");
  }
  EXPECT_THAT(named, ::testing::IsEmpty());
}

// Shapes as in training, where cuDNN takes other paths than on the shared cases' odd lengths.
class GpuAttention : public Gpu {
 protected:
  static std::vector<KernelCase> training_cases(float dropout = 0) {
    auto cases = packed_attention_cases("causal", {2, 384, 384, 2, 64}, {}, dropout);
    const kernel::HeadLayout grouped = {1, 256, 256, 4, 128, 0, /*group=*/2};
    std::ranges::move(packed_attention_cases("grouped,window", grouped, {.window = 100}, dropout),
                      std::back_inserter(cases));
    // The same sizes as the causal case, so a graph that is cached without its mask would show.
    std::ranges::move(
        packed_attention_cases("bidirectional", {2, 384, 384, 2, 64}, {.causal = false}, dropout),
        std::back_inserter(cases));
    return cases;
  }

  void expect_agreement_and_repetition(std::vector<KernelCase> cases) {
    for (KernelCase& test : cases) {
      EXPECT_EQ(check_case(*device, test).failure, "");
      EXPECT_TRUE(run_case(*device, test) == run_case(*device, test)) << test.name;
    }
  }
};

TEST_F(GpuAttention, AgreesAndRepeatsExactly) { expect_agreement_and_repetition(training_cases()); }

// Only our own kernel draws these masks.
TEST_F(GpuAttention, WithGlobalDropoutAgreesAndRepeatsExactly) {
  expect_agreement_and_repetition(training_cases(/*dropout=*/0.1));
}

TEST_F(GpuAttention, AgreesWithoutDeterminism) {
  open(/*deterministic=*/false);
  for (KernelCase& test : training_cases()) EXPECT_EQ(check_case(*device, test).failure, "");
}

TEST_F(GpuAttention, PerRankDropoutIsSound) {
  for (const bool deterministic : {true, false}) {
    open(deterministic);
    expect_sound_dropout(*device, {2, 128, 128, 4, 128, 0, /*group=*/2});
  }
}

// With determinism, one whole head would need 8 GiB.
TEST_F(GpuAttention, SlicesOfALongSequenceAgreeWithTheWhole) {
  constexpr int tokens = 65536;
  const std::vector<float> sliced = attention_gradients(*device, tokens);
  open(/*deterministic=*/false);
  expect_same_gradients(sliced, attention_gradients(*device, tokens));
}

// In the exact mode, so that no library takes the work. A kernel that fails its check at first use
// says so, and would leave these tests to its Ampere counterpart.
class GpuHopper : public GpuAttention {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (!device) return;
    open(/*deterministic=*/true, /*exact=*/true);
    if (device->capabilities().exact_kind != "sm_90a") GTEST_SKIP() << "This GPU is no Hopper.";
    ::testing::internal::CaptureStderr();
  }
  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  }
};

TEST_F(GpuHopper, ProductsAgreeAndHaveTheBitsOfTheAmpereKernel) {
  setenv("PLAIT_CUDA_DISABLE", "hopper", 1);
  const auto ampere = open_device("cuda", {.exact = true});
  unsetenv("PLAIT_CUDA_DISABLE");
  for (KernelCase& test : aligned_product_cases()) {
    EXPECT_EQ(check_case(*device, test).failure, "");
    EXPECT_TRUE(run_case(*device, test) == run_case(*ampere, test)) << test.name;
  }
}

// The fixture sees to it that cuBLASLt takes every product.
TEST_F(GpuHopper, Fp8AgreesWithTheReference) {
  ASSERT_TRUE(device->capabilities().fp8);
  open(/*deterministic=*/true);
  int checked = 0;
  for (KernelCase& test : kernel_cases()) {
    if (test.type != DType::fp8) continue;
    EXPECT_EQ(check_case(*device, test).failure, "");
    ++checked;
  }
  EXPECT_GT(checked, 40);
}

TEST_F(GpuHopper, AttentionAgreesAndRepeatsExactly) {
  std::vector<KernelCase> cases = kernel_cases();
  std::erase_if(cases, [](const KernelCase& test) {
    return !test.name.starts_with("flash_attention") || test.name.find("/tiles_") == test.name.npos;
  });
  ASSERT_GT(cases.size(), 30);
  expect_agreement_and_repetition(std::move(cases));
}

TEST_F(Gpu, IndexesPastFourBillionElements) {
  constexpr Index rows = 5, stride = (Index{1} << 30) + 8, width = 24;
  if (device->available_memory() < rows * stride * 2) return;
  const auto memory = device->allocate(rows * stride * 2);
  const Tensor far = Tensor::at(memory.get(), DType::bf16, rows, stride).slice_columns({0, width});
  const Tensor sums = bench->filled(1, width, [](Index) { return 0; });
  bench->run(kernel::Copy{bench->filled(rows, width, [](Index i) { return i / width; }), far});
  bench->run(kernel::ColumnSum{far, sums});
  EXPECT_THAT(bench->read(sums), Each(0 + 1 + 2 + 3 + 4));
}

class GpuTransfers : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (device) link = connect(*device, world().group());
  }

  void run(const Transfer& transfer) {
    link->prepare(transfer);
    link->run(transfer);
  }

  // Made by a kernel, so that a transfer that does not wait for the compute stream reads NaN.
  Tensor computed(Index rows, const std::function<float(Index)>& value) {
    const Tensor x = bench->filled(rows, columns, [](Index) { return NAN; });
    if (rows > 0) bench->run(kernel::Copy{bench->filled(rows, columns, value), x});
    return x;
  }

  void expect_values(const Tensor& x, const std::function<float(Index)>& value) {
    std::vector<float> wanted(x.size());
    for (Index i = 0; i < x.size(); ++i) wanted[i] = value(i);
    EXPECT_THAT(bench->read(x), ElementsAreArray(wanted));
  }

  static constexpr Index columns = 5;
  const int rank = world().rank(), ranks = world().size();
  const int rank_sum = ranks * (ranks - 1) / 2;
  std::shared_ptr<Communicator> link;
};

TEST_F(GpuTransfers, ScatterAndGatherDealRowsEvenlyOrNot) {
  for (const Index rows : {2 * ranks, 2 * ranks + 1, 1}) {
    for (const bool in_place : {false, true}) {
      const Range own = shard_of(rows, ranks, rank);
      const Tensor whole = computed(rows, [&](Index i) { return 10 * i + rank; });
      const Tensor part =
          in_place ? whole.slice_rows(own) : computed(own.size(), [](Index) { return -1; });
      const auto total = [&](Index i) { return 10 * i * ranks + rank_sum; };
      run({reduce_scatter, whole, part});
      expect_values(part, [&](Index i) { return total(own.begin * columns + i); });
      run({all_gather, part, whole});
      expect_values(whole, total);
    }
  }
}

TEST_F(GpuTransfers, AllToAllTradesRows) {
  const Tensor received = computed(ranks, [](Index) { return -1; });
  run({all_to_all, computed(ranks, [&](Index i) { return 1000 * rank + i; }), received});
  for (int peer = 0; peer < ranks; ++peer) {
    if (peer == rank) continue;
    expect_values(received.slice_row(peer),
                  [&](Index i) { return 1000 * peer + rank * columns + i; });
  }
}

// Rank i has (i + j) % 3 rows for rank j, and each rank has two places for every other's.
TEST_F(GpuTransfers, DispatchAndCombineMoveOnlyTheRuns) {
  const auto count = [](int from, int to) { return (from + to) % 3; };
  const auto start = [&](int from, int to) {
    int rows = 0;
    for (int earlier = 0; earlier < to; ++earlier) rows += count(from, earlier);
    return rows;
  };
  std::vector<std::int32_t> own, of_peers;
  for (int peer = 0; peer < ranks; ++peer) {
    own.insert(own.end(), {start(rank, peer), start(rank, peer + 1)});
    of_peers.insert(of_peers.end(), {start(peer, rank), start(peer, rank + 1)});
  }
  const Transfer::Runs runs = {Tensor::at(own.data(), DType::i32, ranks, 2),
                               Tensor::at(of_peers.data(), DType::i32, ranks, 2)};
  const Tensor packed = computed(2 * ranks, [&](Index i) { return 1000 * rank + i; });
  const Tensor placed = computed(2 * ranks, [](Index) { return -1; });
  run({.kind = dispatch, .input = packed, .output = placed, .leaves = {2}, .runs = runs});
  expect_values(placed, [&](Index i) {
    const int peer = i / columns / 2, place = i % (2 * columns);
    return place < count(peer, rank) * columns ? 1000 * peer + start(peer, rank) * columns + place
                                               : -1;
  });
  const Tensor back = computed(2 * ranks, [](Index) { return -1; });
  run({.kind = combine, .input = placed, .output = back, .leaves = {2}, .runs = runs});
  expect_values(back,
                [&](Index i) { return i < start(rank, ranks) * columns ? 1000 * rank + i : -1; });
}

TEST_F(GpuTransfers, TicketsFinishInAnyOrderAndSumBf16) {
  const Tensor first = computed(3, [&](Index i) { return i + rank; });
  const Tensor second = computed(2, [&](Index) { return rank; });
  const Tensor narrow =
      Tensor::at(computed(2, [](Index) { return 0; }).data(), DType::bf16, 2, columns);
  bench->run(kernel::Copy{second, narrow});
  const Transfer transfers[] = {{all_reduce, first, first}, {all_reduce, narrow, narrow}};
  for (const Transfer& transfer : transfers) link->prepare(transfer);
  const Ticket tickets[] = {link->start(transfers[0]), link->start(transfers[1])};
  link->finish(tickets[1]);
  bench->run(kernel::Copy{narrow, second});
  link->finish(tickets[0]);
  expect_values(first, [&](Index i) { return i * ranks + rank_sum; });
  expect_values(second, [&](Index) { return rank_sum; });
}

TEST_F(GpuTransfers, ValuesPassDownAPipeline) {
  const Tensor x = computed(2, [&](Index i) { return rank == 0 ? i : -1; });
  if (rank > 0) run({.kind = receive, .output = x, .peer = rank - 1});
  bench->run(kernel::Copy{computed(2, [](Index) { return 100; }), x, true});
  if (rank + 1 < ranks) run({.kind = send, .input = x, .peer = rank + 1});
  expect_values(x, [&](Index i) { return i + 100 * (rank + 1); });
}

TEST_F(GpuTransfers, GraphReplaysKernelsAndTransfersWithoutRunningThemFirst) {
  const Tensor x = computed(300, [](Index) { return 1; });
  const Tensor sums = computed(1, [](Index) { return 0; });
  const Tensor total = computed(1, [](Index) { return 0; });
  const Kernel add_rows = kernel::ColumnSum{x, sums}, add_up = kernel::Copy{sums, total, true};
  const Kernel clear = kernel::Zero{sums};
  for (const Kernel& kernel : {add_rows, add_up, clear}) device->prepare(kernel);
  const bool with_transfers = can_capture(*link);
  const auto replay = device->capture([&] {
    device->launch(add_rows);
    if (with_transfers) link->run({all_reduce, sums, sums});
    device->launch(add_up);
    device->launch(clear);
  });
  ASSERT_TRUE(replay);
  expect_values(total, [](Index) { return 0; });
  // The graph's scratch memory must outlast a later kernel's need for more.
  device->prepare(kernel::ColumnSum{computed(3000, [](Index) { return 0; }), sums});
  for (int step = 0; step < 3; ++step) replay();
  expect_values(total, [&](Index) { return 3 * 300 * (with_transfers ? ranks : 1); });
}

}  // namespace
}  // namespace plait::testing
