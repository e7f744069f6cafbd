// Saving on a disk that stalls or fails, and on the way out.

#include <chrono>
#include <csignal>
#include <thread>

#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// However the tests were started, the job gets signals as it would from a terminal.
Command in_foreground(const Command& command) {
  return joined({"env", "--default-signal"}, command);
}

class FaultyDisk : public ::testing::Test {
 protected:
  Command command(Index steps, const Job& job) const {
    const Command alone = in_foreground(
        joined({"DISK_FAULT=" + (run.scratch() / "fault").string(), FAULTY_DISK, "train"},
               run.arguments(steps, job)));
    return job.ranks == 1 ? alone : under_mpirun(job.ranks, alone);
  }

  void set_fault(const std::string& fault) const {
    fs::remove(run.scratch() / "fault.met");
    fs::rename(run.scratch().write("next", fault), run.scratch() / "fault");
  }

  void await_stall(const Process& job) const {
    await([&] { return exists(run.scratch() / "fault.met"); }, job);
  }

  TinyRun run;
};

// mpirun alone would kill the ranks within two seconds.
TEST_F(FaultyDisk, LaunchLetsEachSignalSaveHoweverLongThatTakes) {
  const auto launch = [&] {
    return in_foreground(joined({"DISK_FAULT=" + (run.scratch() / "fault").string(), "setsid",
                                 FAULTY_DISK, "launch", "-n", "2", "train"},
                                run.arguments(endless)));
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const Index saved = run.saved_step();
    set_fault("stall rank-00000");
    Process job(launch());
    run.await_step(saved + 2, job);
    kill(-job.id(), signal);  // As a terminal does, to the whole group.
    await_stall(job);
    if (signal == SIGINT) std::this_thread::sleep_for(2500ms);
    set_fault("");
    EXPECT_EQ(job.wait().status, 0) << signal;
    EXPECT_GE(run.saved_step(), saved + 2) << signal;
    EXPECT_EQ(std::ssize(run.metrics()), run.saved_step()) << signal;
  }

  const Index saved = run.saved_step();
  set_fault("stall rank-00000");
  Process job(launch());
  run.await_step(saved + 2, job);
  kill(job.id(), SIGINT);
  await_stall(job);
  std::this_thread::sleep_for(100ms);
  kill(job.id(), SIGINT);
  EXPECT_NE(job.wait().status, 0);
  EXPECT_EQ(run.saved_step(), saved);
}

TEST(Launch, GivesTheRanksTheirArgumentsAndReturnsTheirStatus) {
  const TinyRun run;
  const auto launch = [&](const Command& first, const Command& more) {
    return run_plait(joined(joined({"launch"}, first), run.arguments(2, {1, more})));
  };
  expect_error(launch({"-n", "2", "train"}, {"parallel.tensor.size=3"}), 2, {"2 ranks"});
  expect_error(launch({"-n", "0", "train"}, {}), 2, {"-n"});
  const Command split = {"parallel.tensor.size=2", "--against=single", "--json"};
  EXPECT_THAT(launch({"-n", "2", "parity"}, split).out, HasSubstr("\"match\":true"));
  EXPECT_EQ(launch({"train"}, {}).status, 0);
  EXPECT_EQ(run.saved_step(), 2);
}

TEST(Launch, SavesWhenItsOutputIsClosed) {
  const TinyRun run;
  run_command(
      joined({"sh", "-c", "\"$@\" | head -1", "sh"},
             plait_command(joined({"launch", "-n", "2", "train"}, run.arguments(endless)))));
  EXPECT_GT(run.saved_step(), 0);
}

TEST(TimedSaves, AreOnByDefaultAndAgreedAmongRanks) {
  const TinyRun run;
  Process job(run.command(endless, layout(2, 2, 1, {"checkpoint.every_minutes=0.002"})));
  await([&] { return run.saved_step() > 0; }, job);
  kill(job.children().at(1), SIGKILL);
  job.wait();
  const Index steps = run.saved_step() + 2;
  EXPECT_THAT(run.train(steps).out, HasSubstr("Resuming from"));
  EXPECT_THAT(run.scratch().read("run/config.yaml"), HasSubstr("every_minutes: 10"));
  const TinyRun straight;
  EXPECT_EQ(
      count_occurrences(straight.train(steps, {1, {"checkpoint.every_minutes=0"}}).out, "Saved"),
      1);
  expect_curve(run.metrics(), straight.metrics(), steps, 1e-4);
}

const Command after_every_step = {"checkpoint={every_minutes: 1e-9, background: false}"};

TEST(TimedSaves, NeverPushOutThoseThatWereAskedFor) {
  const TinyRun run;
  const Outcome outcome =
      run.train(11, {1, joined(after_every_step, {"checkpoint.every=4", "checkpoint.keep=3"})});
  EXPECT_EQ(count_occurrences(outcome.out, "Saved"), 11);
  EXPECT_THAT(run.checkpoints(), ElementsAre("step-000004", "step-000008", "step-000011"));
}

TEST(SmallDisk, IsRefusedAtOnceOrKeepsRoomForTheLastCheckpoint) {
  const TinyRun run;
  const std::string disk = run.scratch() / "disk";
  fs::create_directory(disk);
  const auto train_on = [&](const std::string& size) {
    const std::string script =
        fmt::format("mount -t tmpfs -o size={} none {} || exit 77; \"$@\"", size, disk);
    return run_command(joined({"unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"},
                              run.command(4, {1, joined(after_every_step, {"output=" + disk})})));
  };
  if (run_command({"unshare", "--map-root-user", "--mount", "true"}).status != 0)
    GTEST_SKIP() << "This system does not let us make user namespaces.";
  // A checkpoint takes about 220 KB.
  const Outcome none = train_on("200k");
  if (none.status == 77) GTEST_SKIP() << "This system does not let us mount a small disk.";
  expect_error(none, 2, {"a checkpoint takes"});
  EXPECT_EQ(none.out, "");
  for (const auto& [size, saves] : {std::pair{"360k", 1}, {"640k", 4}}) {
    const Outcome outcome = train_on(size);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(count_occurrences(outcome.out, "Saved"), saves) << size;
  }
}

TEST_F(FaultyDisk, TrainingGoesOnDuringASaveWhichHoldsTheStateOfItsOwnStep) {
  const Command settings = {"parallel.data.zero=1", "checkpoint.every=5", "checkpoint.keep=9"};
  set_fault("stall rank-00001");
  Process job(command(12, {2, settings}));
  run.await_step(10, job);
  EXPECT_EQ(run.saved_step(), 0);
  set_fault("");
  EXPECT_EQ(job.wait().status, 0);

  const TinyRun waiting;
  waiting.train(12, {2, joined(settings, {"checkpoint.background=false"})});
  expect_curve(run.metrics(), waiting.metrics(), 12, 0);
  for (const Index step : {5, 10, 12}) {
    EXPECT_TRUE(read_state(run.checkpoint(step)) == read_state(waiting.checkpoint(step))) << step;
  }
}

TEST_F(FaultyDisk, ASaveThatFailsInTheBackgroundEndsTheRunAndLeavesTheLastCheckpoint) {
  run.train(2);
  for (const char* file : {"rank-00001", "blocks.bin", "checkpoint.json", "metrics.jsonl"}) {
    set_fault(fmt::format("fail {}", file));
    const Job job = layout(1, 2, 1, {"checkpoint.every=4", "checkpoint.keep=1"});
    expect_error(run_command(command(endless, job)), 1,
                 {"step 4 ", "not saved", file, "Input/output error"});
    EXPECT_THAT(run.checkpoints(), ElementsAre("step-000002"));
  }
}

TEST_F(FaultyDisk, ASaveThatOutlastsTheDeadlineIsNoHang) {
  set_fault("stall rank-00001");
  Process job(command(1, layout(1, 2, 1, {"parallel.timeout_s=3"})));
  for (const char* next : {"stall checkpoint.json", ""}) {
    await_stall(job);
    std::this_thread::sleep_for(next[0] == '\0' ? 7s : 4s);  // Rank 0 is given 2 s more.
    set_fault(next);
  }
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(run.saved_step(), 1);
}

TEST_F(FaultyDisk, ASecondInterruptLeavesAtOnce) {
  set_fault("stall rank-00000");
  Process job(command(endless, {}));
  run.await_step(2, job);
  kill(job.id(), SIGINT);
  await_stall(job);
  std::this_thread::sleep_for(100ms);
  kill(job.id(), SIGINT);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 128 + SIGINT);
  EXPECT_THAT(outcome.err, HasSubstr("Ctrl-C again"));
}

TEST(Save, NeedsNoFileFromOutsideTheRunNorAnEarlierCheckpoint) {
  const TinyRun run;
  Process job(run.command(endless, {1, {run.with_tokenizer(), "checkpoint.every=20"}}));
  run.await_step(0, job);
  fs::remove_all(run.scratch() / "tokenizer");
  await([&] { return run.saved_step() > 0; }, job);
  std::error_code pruned_already;
  fs::rename(run.checkpoint(run.saved_step()), run.scratch() / "kept", pruned_already);
  kill(job.id(), SIGTERM);
  EXPECT_EQ(job.wait().status, 0);
  EXPECT_TRUE(exists(run.checkpoint(run.saved_step()) / "merges.txt"));
}

TEST(Save, WaitsWhereMemoryHasNoRoomForACopy) {
  if (run_command({"unshare", "--map-root-user", "--mount", "true"}).status != 0)
    GTEST_SKIP() << "This system does not let us make user namespaces.";
  const TinyRun run;
  // 1.4 million parameters take 23 MB to train, and 17 MB to copy.
  const std::string script =
      fmt::format("mount --bind {} /proc/meminfo || exit 77; \"$@\"",
                  run.scratch().write("meminfo", "MemAvailable: 30000 kB").string());
  const Job job{1, {"model.hidden=192", "train.global_batch=1", "checkpoint.every=1"}};
  const Outcome outcome = run_command(joined(
      {"unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"}, run.command(3, job)));
  if (outcome.status == 77) GTEST_SKIP() << "This system does not let us mount a file.";
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(count_occurrences(outcome.err, "Training waits for each save"), 1) << outcome.err;

  const TinyRun roomy;
  EXPECT_EQ(roomy.train(3, job).err, "");
  EXPECT_TRUE(read_state(run.checkpoint(2)) == read_state(roomy.checkpoint(2)));
}

TEST(Stop, ASignalMakesAllRanksSaveAtOneStepAndExitCleanly) {
  const TinyRun run;
  const auto stop = [&](const Job& shape, int signal, const std::string& name, bool to_one_rank) {
    const Index before = run.saved_step();
    const Command command = run.command(endless, shape);
    Process job(shape.ranks == 1 ? in_foreground(command) : command);
    run.await_step(before + 2, job);
    kill(to_one_rank ? job.children().back() : job.id(), signal);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("Stopped by " + name));
    EXPECT_GE(run.saved_step(), before + 2);
    EXPECT_EQ(run.saved_step(), std::ssize(run.metrics()));
  };
  stop(layout(2, 2, 1, {"checkpoint.every=2"}), SIGUSR1, "SIGUSR1", false);
  stop(layout(1, 1, 3), SIGTERM, "SIGTERM", true);
  stop({}, SIGTERM, "SIGTERM", false);
  stop({}, SIGINT, "SIGINT", false);
  stop({}, SIGHUP, "SIGHUP", false);
}

TEST(Stop, AHangUpDoesNotStopAJobUnderNohup) {
  const TinyRun run;
  Process job(joined({"nohup"}, run.command(endless)));
  run.await_step(1, job);
  kill(job.id(), SIGHUP);
  run.await_step(count_occurrences(run.scratch().read("run/metrics.jsonl"), "\n") + 5, job);
  kill(job.id(), SIGTERM);
  EXPECT_THAT(job.wait().out, HasSubstr("SIGTERM"));
}

TEST(Stop, AClosedStandardOutputSaves) {
  for (const std::string pipe : {"| head -n 7", "2>&1 | true"}) {
    const TinyRun run;
    const Outcome outcome = run_command(in_foreground(
        joined({"bash", "-o", "pipefail", "-c", "\"$@\" " + pipe, "bash"},
               run.command(endless, {1, {"data.validation=0.1", "train.eval_every=5"}}))));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(count_occurrences(outcome.err, "by a closed standard output"), pipe[0] == '|');
    EXPECT_GT(run.saved_step(), 0);
    EXPECT_EQ(run.saved_step(), std::ssize(run.metrics()));
  }
}

}  // namespace
}  // namespace plait::testing
