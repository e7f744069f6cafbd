#include <chrono>
#include <csignal>
#include <cstdlib>
#include <random>
#include <thread>

#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Job random_layout(std::mt19937& random) {
  while (true) {
    const auto size = [&] { return static_cast<int>(1 + random() % 3); };
    const int data = size();
    const int pipeline = size();
    Job job = layout(data, pipeline, size(), {"checkpoint.every=1"});
    job.overrides.push_back(fmt::format("parallel.data.zero={}", random() % 4));
    job.overrides.push_back(fmt::format("checkpoint.background={}", random() % 3 > 0));
    if (job.ranks > 1 && job.ranks <= 8) return job;
  }
}

// All but the last override, which says how the job saves.
std::pair<int, Command> sizes_of(const Job& job) {
  return {job.ranks, {job.overrides.begin(), job.overrides.end() - 1}};
}

// PLAIT_KILLS=1000 makes it the long test.
TEST(Kill, OfAnyRankAtAnyMomentLosesOnlyTime) {
  const char* wanted = std::getenv("PLAIT_KILLS");
  const int kills = wanted != nullptr ? std::stoi(wanted) : 3;
  const TinyRun straight;
  straight.train(200);
  std::mt19937 random(1);
  int in_a_save = 0;
  for (int trial = 0; trial < kills; ++trial) {
    SCOPED_TRACE(trial);
    const TinyRun run;
    Job before = random_layout(random);
    Job after = before;
    while (sizes_of(after) == sizes_of(before)) after = random_layout(random);
    // With steps between them, saves in the background end at their own pace.
    before.overrides.front() = fmt::format("checkpoint.every={}", 1 + random() % 3);

    Process job(run.command(endless, before));
    run.await_step(random() % 10, job);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    kill(job.children().at(random() % before.ranks), SIGKILL);
    EXPECT_EQ(job.wait().status, 128 + SIGKILL);
    const std::vector<std::string> left = run.checkpoints();
    if (!left.empty() && left.front().starts_with(".")) ++in_a_save;

    const Index steps = run.saved_step() + 4;
    EXPECT_EQ(run.train(steps, after).err, "");
    expect_curve(run.metrics(), straight.metrics(), steps, 1e-4);
    EXPECT_THAT(run.checkpoints(), ElementsAre(checkpoint_name(steps - 1), checkpoint_name(steps)));
  }
  fmt::print("{} of {} kills fell in a save.\n", in_a_save, kills);
}

TEST(Hang, OfARankInTrainingEndsTheJobWithItsName) {
  const Job dense = layout(2, 2, 2);
  const Job sparse{8,
                   {"model={type: mixtral, hidden: 16, heads: 4, experts: 4, experts_per_token: 2}",
                    "parallel.expert.size=2", "parallel.context.size=2", "parallel.tensor.size=2"}};
  for (Job hanging : {dense, sparse}) {
    hanging.overrides.emplace_back("parallel.timeout_s=3");
    const TinyRun run;
    Process job(run.command(endless, hanging));
    run.await_step(2, job);
    kill(job.children().at(5), SIGSTOP);
    expect_error(job.wait(), 1, {"rank 5 ", "at step "});
  }
}

TEST(Straggler, ThatIsHeldBackIsNamedAndTheJobGoesOn) {
  const TinyRun run;
  Process job(run.command(endless, layout(2, 1, 1, {"model.hidden=192", "train.global_batch=32"})));
  run.await_step(1, job);
  const pid_t slowed = job.children().at(1);
  const auto is_named = [&] {
    kill(slowed, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    kill(slowed, SIGCONT);
    return count_occurrences(job.err(), "Warning: rank 1 on ") > 0 ||
           count_occurrences(run.scratch().read("run/metrics.jsonl"), "\n") > 400;
  };
  await(is_named, job);
  kill(slowed, SIGUSR1);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, ContainsRegex("rank 1 on .* is steadily slower than its peers"));
}

TEST(FullDisk, IsAClearErrorThatLeavesTheLastCheckpointWhole) {
  const TinyRun run;
  const std::string disk = run.scratch() / "disk";
  fs::create_directory(disk);
  // A checkpoint takes about 220 KB.
  const std::string script = fmt::format(
      "mount -t tmpfs -o size=360k none {0} || exit 77; \"$@\"; status=$?; cp -r {0} {1}; exit "
      "$status",
      disk, run.folder().string());
  if (run_command({"unshare", "--map-root-user", "--mount", "true"}).status != 0)
    GTEST_SKIP() << "This system does not let us make user namespaces.";
  const Outcome outcome = run_command(
      joined({"unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"},
             run.command(9, layout(1, 2, 1, {"checkpoint.every=2", "output=" + disk}))));
  if (outcome.status == 77) GTEST_SKIP() << "This system does not let us mount a small disk.";

  expect_error(outcome, 1, {"step 4 ", "not saved", "No space left on device"});
  EXPECT_THAT(run.checkpoints(), ElementsAre("step-000002"));
  EXPECT_THAT(run.train(5).out, HasSubstr("Resuming from step-000002"));
}

Command on_two_hosts(const TinyRun& run, Index steps, const Command& overrides) {
  return joined({source_path("tests/clusters/two-hosts"), "4"}, run.command(steps, {1, overrides}));
}

TEST(TwoHosts, MatchOneRankAndACutLinkEndsTheJobWithAMessage) {
  const TinyRun run;
  const Outcome outcome =
      run_command(on_two_hosts(run, 8, {"parallel.tensor.size=2", "parallel.data.zero=2"}));
  if (outcome.status == 77) GTEST_SKIP() << "This system does not let us make network namespaces.";
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  const TinyRun alone;
  alone.train(8);
  expect_curve(run.metrics(), alone.metrics(), 8, 2e-5);

  const std::string cut =
      "CUT_WHEN=grep -q '\"step\": *10,' " + (run.folder() / metrics_file_name).string();
  const Command overrides = {"parallel.pipeline.size=2", "parallel.timeout_s=3"};
  expect_error(run_command(joined({"env", cut}, on_two_hosts(run, endless, overrides))), 1,
               {"stopped answering on far"});
}

}  // namespace
}  // namespace plait::testing
