#include <list>
#include <regex>
#include <set>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "parallel/ranks/threads.h"
#include "parallel/ranks/tree.h"
#include "tests/support/process.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

Command faulty_job(const std::string& fault, int rank, int ranks = 8, const char* timeout_s = "2") {
  return under_mpirun(ranks, {FAULTY_JOB, fault, std::to_string(rank), timeout_s});
}

void expect_one_message(const Outcome& outcome, int status, const std::string& start) {
  EXPECT_EQ(outcome.status, status);
  EXPECT_THAT(outcome.err, StartsWith("error: " + start));
  EXPECT_EQ(count_occurrences(outcome.err, "\n"), 1) << outcome.err;
}

TEST(Ending, AnErrorIsPrintedOnceWhoeverThrowsIt) {
  expect_one_message(run_command({FAULTY_JOB, "refuse", "0", "2"}), 2, "The input is bad.\n");
  expect_one_message(run_command(faulty_job("refuse", -1, 4, "60")), 2, "The input is bad.");
  expect_one_message(run_command(faulty_job("fail", 0, 4, "60")), 1, "The run failed.\n");
  expect_one_message(run_command(faulty_job("refuse", 3, 4, "60")), 2, "The input is bad. (rank 3");
}

TEST(Ending, AnErrorEndsTheJobWhenRankZeroCannotHearOfIt) {
  Process others_busy(faulty_job("refuse-alone", 1, 4, "60"));
  Process in_flight(faulty_job("fail-in-flight", 1, 4, "60"));
  expect_one_message(others_busy.wait(), 2, "The input is bad. (rank 1");
  // Open MPI adds a line when a peer tries to read the memory that the exception freed.
  const Outcome outcome = in_flight.wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(count_occurrences(outcome.err, "error: The run failed. (rank 1"), 1) << outcome.err;
}

TEST(Ending, AStatusPassesThroughWithoutAWord) {
  const Outcome outcome = run_command(faulty_job("status", 1, 2));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.err, "");
}

// mpirun thaws a frozen rank before it kills it. If that rank then fetches a message from one that
// has already exited, Open MPI itself prints this line.
std::string without_reads_from_the_dead(const std::string& err) {
  return std::regex_replace(err, std::regex(R"(\[\S+\] Read -1, expected \d+, errno = 3\n)"), "");
}

// The jobs spend their time waiting, so they run side by side.
void expect_named(const std::vector<std::pair<std::string, int>>& faults) {
  std::list<Process> jobs;
  for (const auto& [fault, rank] : faults) jobs.emplace_back(faulty_job(fault, rank));
  for (const auto& [fault, rank] : faults) {
    SCOPED_TRACE(fault);
    Outcome outcome = jobs.front().wait();
    jobs.pop_front();
    if (fault == "freeze") outcome.err = without_reads_from_the_dead(outcome.err);
    expect_one_message(outcome, 1, fmt::format("rank {} stopped answering on ", rank));
    EXPECT_THAT(outcome.err, HasSubstr(" at step 3"));
  }
}

TEST(Deadline, NamesAFrozenRankInEachPosition) {
  std::vector<std::pair<std::string, int>> faults(8);
  for (int rank = 0; rank < 8; ++rank) faults[rank] = {"freeze", rank};
  expect_named(faults);
}

TEST(Deadline, NamesARankThatIsInALoopOrInTheWrongOperation) {
  expect_named({{"loop", 6},
                {"wrong-group", 5},
                {"wrong-size", 3},
                {"wrong-size", 0},
                {"skip", 7},
                {"return", 1}});
}

TEST(Deadline, SparesASlowRankButNotSmallSendsThatCross) {
  Process slow_leader(faulty_job("slow", 0, 2, "1"));
  Process slow_other(faulty_job("slow", 1, 2, "1"));
  const Outcome crossed = run_command(faulty_job("both-send", -1, 2));
  EXPECT_THAT(crossed.err, HasSubstr("tensor send of 16 bytes"));
  EXPECT_EQ(slow_leader.wait().status, 0);
  EXPECT_EQ(slow_other.wait().status, 0);
}

// One rank of a group of any size, which notes its transfers and moves nothing.
class Recorder : public Communicator {
 public:
  Recorder(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Ticket start(const Transfer& transfer) override {
    transfers.push_back(transfer);
    return {};
  }
  void finish(Ticket /*ticket*/) override {}

  std::vector<Transfer> transfers;

 private:
  int rank_;
  int size_;
};

TEST(Tree, AReductionOverManyRanksTakesEachAFewSmallMessages) {
  constexpr int size = 16'384 - 3;
  std::multiset<std::pair<int, int>> sent;
  std::multiset<std::pair<int, int>> received;
  for (int rank = 0; rank < size; ++rank) {
    Recorder group(rank, size);
    all_reduce(group, 1.0, std::plus());
    ASSERT_LE(group.transfers.size(), 2 * 14);
    for (const Transfer& transfer : group.transfers) {
      const bool sends = transfer.kind == Transfer::Kind::send;
      ASSERT_LE((sends ? transfer.input : transfer.output).bytes(), 16);
      sends ? sent.emplace(rank, transfer.peer) : received.emplace(transfer.peer, rank);
    }
  }
  EXPECT_EQ(sent.size(), 2 * (size - 1));
  EXPECT_TRUE(sent == received);
}

TEST(Threads, AreEachRanksShareOfItsCores) {
  EXPECT_EQ(share_cores({{"111111", "111111", "111111"}, "111111"}, 1).threads, 2);
  EXPECT_EQ(share_cores({{"11", "11", "11"}, "11"}, 0).threads, 1);
  EXPECT_EQ(share_cores({{"1111", "00001111", "1111"}, "11111111"}, 1).threads, 4);
  EXPECT_EQ(share_cores({{"11111111", "11111111"}, "11111111", 4.5}, 0).threads, 2);
}

TEST(Threads, WarnOnlyWhenBindingLosesCores) {
  EXPECT_THAT(share_cores({{"1", "01"}, "11111111"}, 0).warning,
              ::testing::ContainsRegex("2 .* 8 cores.*--bind-to none"));
  EXPECT_EQ(share_cores({{"1", "01"}, "11"}, 0).warning, "");
  EXPECT_EQ(share_cores({{"1", "01"}, "11111111", 2}, 0).warning, "");
}

TEST(Threads, ObeyTheTightestQuotaOfEitherCgroupVersion) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/task/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 2.5);

  root.write("proc/self/cgroup", "3:memory:/a\n2:cpu,cpuacct:/docker/a\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 3);
}

}  // namespace
}  // namespace plait::testing
