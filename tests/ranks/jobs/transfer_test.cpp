#include <algorithm>
#include <cmath>
#include <vector>

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>

#include "parallel/ranks/tree.h"
#include "tests/support/errors.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {
namespace {

using Kind = Transfer::Kind;

// Magnitudes differ widely, so that the order of a sum shows in its bits.
std::vector<float> values_of(int rank, Index count) {
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) {
    values[i] = std::ldexp(1 + (i * 7919 + rank * 104729) % 1009 / 1009.0F, (i + rank * 5) % 13);
  }
  return values;
}

std::vector<float> sum_of(int ranks, Index count) {
  std::vector<float> sum = values_of(0, count);
  for (int rank = 1; rank < ranks; ++rank) {
    const std::vector<float> term = values_of(rank, count);
    for (Index i = 0; i < count; ++i) sum[i] += term[i];
  }
  return sum;
}

Tensor view(std::vector<float>& values, Index columns = 1) {
  return Tensor::at(values.data(), DType::f32, std::ssize(values) / columns, columns);
}

std::vector<float> own_rows(const std::vector<float>& whole, Index columns) {
  const Range rows = shard_of(std::ssize(whole) / columns, world().size(), world().rank());
  return {whole.begin() + rows.begin * columns, whole.begin() + rows.end * columns};
}

TEST(AllReduce, AddsInRankOrderAtEverySize) {
  for (const Index count : {1, 3, 17, 2048, 2049, 9001, 340'003}) {
    const std::vector<float> expected = sum_of(world().size(), count);
    std::vector<float> input = values_of(world().rank(), count);
    std::vector<float> output(count);
    world().group().run({Kind::all_reduce, view(input), view(output)});
    EXPECT_TRUE(output == expected) << count;
    world().group().run({Kind::all_reduce, view(input), view(input)});
    EXPECT_TRUE(input == expected) << count << " in place";
  }
}

TEST(AllReduce, RoundsBf16Once) {
  // 256 + 1 is 256 in bf16, however often the 1 is added.
  std::vector<std::uint16_t> values(37, float_to_bf16(world().rank() == 0 ? 256 : 1));
  const Tensor tensor = Tensor::at(values.data(), DType::bf16, 1, 37);
  world().group().run({Kind::all_reduce, tensor, tensor});
  EXPECT_THAT(values, ::testing::Each(float_to_bf16(255.0F + world().size())));
}

TEST(AllReduce, KeepsDoublePrecision) {
  double value = world().rank() == 0 ? 1 : 0x1p-40;
  const Tensor tensor = Tensor::at(&value, DType::f64, 1, 1);
  world().group().run({Kind::all_reduce, tensor, tensor});
  EXPECT_EQ(value, 1 + (world().size() - 1) * 0x1p-40);
}

TEST(ScatterAndGather, DealUnevenAndEmptyParts) {
  constexpr Index columns = 3;
  ProcessGroup& group = world().group();
  for (const Index rows : {1, 3, 7, 110'003}) {
    const std::vector<float> expected = sum_of(group.size(), rows * columns);
    std::vector<float> whole = values_of(group.rank(), rows * columns);
    std::vector<float> part = own_rows(whole, columns);
    std::vector<float> gathered(whole.size());
    group.run({Kind::reduce_scatter, view(whole, columns), view(part, columns)});
    EXPECT_TRUE(part == own_rows(expected, columns)) << rows;
    group.run({Kind::all_gather, view(part, columns), view(gathered, columns)});
    EXPECT_TRUE(gathered == expected) << rows;

    const Tensor own = view(whole, columns).slice_rows(shard_of(rows, group.size(), group.rank()));
    group.run({Kind::reduce_scatter, view(whole, columns), own});
    group.run({Kind::all_gather, own, view(whole, columns)});
    EXPECT_TRUE(whole == expected) << rows << " in place";
  }
}

TEST(AllToAll, GivesEachRankItsRowOfEveryOther) {
  ProcessGroup& group = world().group();
  for (const Index columns : {1, 70'001}) {
    std::vector<float> sent = values_of(group.rank(), group.size() * columns);
    std::vector<float> received(sent.size());
    group.run({Kind::all_to_all, view(sent, columns), view(received, columns)});
    for (int peer = 0; peer < group.size(); ++peer) {
      if (peer == group.rank()) continue;
      const std::vector<float> theirs = values_of(peer, group.size() * columns);
      EXPECT_TRUE(std::equal(&received[peer * columns], &received[peer * columns] + columns,
                             &theirs[group.rank() * columns]));
    }
  }
}

TEST(ScatterAndGather, WhatIsReadInPlaceIsNotCopied) {
  constexpr Index columns = 10;
  ProcessGroup& group = world().group();
  std::vector<float> expected = values_of(0, group.size() * columns);
  std::vector<float> part = own_rows(expected, columns);
  std::vector<float> gathered(expected.size());
  group.run({.kind = Kind::all_gather,
             .input = view(part, columns),
             .output = view(gathered, columns),
             .read_in_place = {2, 7}});
  if (group.size() > 1) std::fill_n(expected.begin() + group.rank() * columns + 2, 5, 0);
  EXPECT_EQ(gathered, expected);
}

TEST(Transfers, OfSeveralGroupsOverlapAndFinishInAnyOrder) {
  constexpr Index count = 20'000;
  const int rank = world().rank();
  const int size = world().size();
  const std::unique_ptr<ProcessGroup> twin = world().group().split(0, "twin");
  std::vector<std::vector<float>> sums(6, values_of(rank, count));
  std::vector<std::pair<ProcessGroup*, Ticket>> started;
  for (std::vector<float>& sum : sums) {
    // Odd ranks alternate the groups the other way round.
    ProcessGroup* group = (started.size() + rank) % 2 == 0 ? twin.get() : &world().group();
    started.emplace_back(group, group->start({Kind::all_reduce, view(sum), view(sum)}));
  }
  std::vector<float> sent = values_of(rank, count);
  std::vector<float> received = sent;
  const int previous = (rank + size - 1) % size;
  if (size > 1) {
    started.emplace_back(twin.get(), twin->start({Kind::send, view(sent), {}, (rank + 1) % size}));
    started.emplace_back(twin.get(), twin->start({Kind::receive, {}, view(received), previous}));
  }
  std::rotate(started.begin(), started.begin() + rank, started.end());
  for (const auto& [group, ticket] : started) group->finish(ticket);

  EXPECT_EQ(std::ranges::count(sums, sum_of(size, count)), 6);
  EXPECT_TRUE(received == values_of(previous, count));
}

TEST(Transfers, AboveTwoGibibytesArriveWhole) {
  if (world().size() != 2) return;
  constexpr Index count = (Index{1} << 29) + 5;
  // The sender's untouched pages are all the one zero page.
  void* const memory =
      mmap(nullptr, count * 4, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, count * 4, MADV_HUGEPAGE);
  const Tensor tensor = Tensor::at(memory, DType::f32, 1, count);
  const std::vector<Index> marks = {0, count / 2 - 3, count / 2, count - 6, count - 1};
  if (world().rank() == 0) {
    for (const Index mark : marks) tensor.data<float>()[mark] = 1 + mark % 1000;
    world().group().run({Kind::send, tensor, {}, 1});
  } else {
    world().group().run({Kind::receive, {}, tensor, 0});
  }
  for (const Index mark : marks) EXPECT_EQ(tensor.data<float>()[mark], 1 + mark % 1000);
  munmap(memory, count * 4);
}

TEST(Transfers, HoldNoMoreMemoryOncePrepared) {
  std::vector<float> values(300'000);
  const std::unique_ptr<ProcessGroup> group = world().group().split(0, "fresh");
  const Transfer sum = {Kind::all_reduce, view(values), view(values)};
  // MPI grows its own pools on first use.
  for (int round = 0; round < 3; ++round) world().group().run(sum);
  group->prepare(sum);
  const auto allocated = [] {
#if __GLIBC_PREREQ(2, 33)
    const auto heap = mallinfo2();
#else
    const auto heap = mallinfo();
#endif
    return static_cast<Index>(heap.uordblks + heap.hblkhd);
  };
  const Index before = allocated();
  for (int round = 0; round < 20; ++round) group->run(sum);
  EXPECT_LT(allocated() - before, 128 << 10) << "A chunk from one peer is 256 KiB.";
}

TEST(Transfers, WithMismatchedOperandsAreErrors) {
  std::vector<float> whole(40);
  std::vector<float> part(41);
  EXPECT_THROW(world().group().run({Kind::all_gather, view(part), view(whole)}), RunError);
  EXPECT_THROW(world().group().run({Kind::send, view(part), {}, world().rank()}), RunError);
}

TEST(Groups, KeepTheOrderOfTheirRanksAndCanBeMadeWithoutEnd) {
  const int rank = world().rank();
  std::vector<std::string> expected;
  for (int peer = rank % 2; peer < world().size(); peer += 2)
    expected.push_back(std::to_string(peer));
  for (int round = 0; round < 300; ++round) {
    const std::unique_ptr<ProcessGroup> group = world().group().split(rank % 2, "parity");
    EXPECT_EQ(group->rank(), rank / 2);
    if (round % 100 != 0) continue;
    EXPECT_EQ(group->exchange(std::to_string(rank)), expected);
  }
}

TEST(Groups, ExchangeBytesOfAnyLength) {
  for (const int unit : {1, 44, 45, 100'000}) {
    const auto bytes_of = [&](int rank) {
      return std::string(rank * unit, static_cast<char>(rank - 1));
    };
    const std::vector<std::string> all = world().group().exchange(bytes_of(world().rank()));
    for (int rank = 0; rank < world().size(); ++rank) EXPECT_TRUE(all[rank] == bytes_of(rank));
  }
}

TEST(Tree, FoldsAllRanksValuesInTheirOrder) {
  const auto join_digits = [](Index lower, Index higher) -> Index {
    return std::stoll(std::to_string(lower) + std::to_string(higher));
  };
  EXPECT_EQ(std::to_string(all_reduce(world().group(), Index{world().rank() + 1}, join_digits)),
            std::string("123456789").substr(0, world().size()));
}

TEST(Tree, PassesTextsOfAnyLength) {
  const int size = world().size();
  const auto text_of = [](int rank) { return std::string(rank / 2 * 50'001, 'a' + rank); };
  EXPECT_TRUE(first_text(world().group(), text_of(world().rank())) == text_of(size > 2 ? 2 : 0));
  const std::vector<std::string> all = gather_texts(world().group(), text_of(world().rank()));
  ASSERT_EQ(all.size(), world().rank() == 0 ? size : 0);
  for (int rank = 0; rank < std::ssize(all); ++rank) EXPECT_TRUE(all[rank] == text_of(rank));
}

TEST(Agreement, NamesTheRankInTheMinorityAndItsLine) {
  require_agreement(world().group(), "the config", "seed: 0\n");
  if (world().size() < 3) return;
  const std::string text = world().rank() == 0 ? "a: 1\n  lr: 25\nb: 2" : "a: 1\n  lr: 2\nb: 2";
  EXPECT_THAT([&] { require_agreement(world().group(), "the config", text); },
              refuses("the config", "rank 0", "\"lr: 25\"", "rank 1", "\"lr: 2\""));
}

}  // namespace
}  // namespace plait::testing
