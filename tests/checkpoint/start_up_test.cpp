#include <gmock/gmock.h>

#include "tests/checkpoint/tiny_run.h"

namespace plait::testing {
namespace {

using ::testing::HasSubstr;

TEST(StartUp, RefusesALauncherWhoseProcessesWouldEachRunAlone) {
  const TinyRun run;
  const auto under = [&](const Command& variables) {
    // These start Open MPI, which leaks by design.
    const Command env = {"env", "ASAN_OPTIONS=detect_leaks=0"};
    return run_command(joined(joined(env, variables), run.command(1)));
  };
  expect_error(under({"OMPI_COMM_WORLD_SIZE=4"}), 2, {"mpirun has started 4", "Open MPI v"});
  expect_error(under({"PMI_SIZE=2"}), 2, {"Hydra", "run alone"});
  expect_error(under({"SLURM_STEP_NUM_TASKS=2"}), 2, {"srun --mpi=pmix"});
  expect_error(under({"WORLD_SIZE=8", "LOCAL_RANK=0"}), 2, {"torchrun", "mpirun -n 8"});
  expect_error(under({"WORLD_SIZE=16", "TORCHELASTIC_RUN_ID=a", "SLURM_STEP_NUM_TASKS=2"}), 2,
               {"torchrun"});
  EXPECT_FALSE(exists(run.folder()));

  EXPECT_EQ(under({"WORLD_SIZE=1", "LOCAL_RANK=0", "TORCHELASTIC_RUN_ID=a"}).status, 0);
  const Command wrapped = joined({"env", "WORLD_SIZE=2", "LOCAL_RANK=0"}, run.command(2));
  EXPECT_THAT(run_command(under_mpirun(2, wrapped)).out, HasSubstr("on 2 ranks"));
}

TEST(StartUp, CatchesRanksThatDisagree) {
  const TinyRun run;
  const Command odd_one = joined({":", "-n", "1"}, run.command(3, {1, {"optimizer.lr=0.5"}}));
  expect_error(run_command(joined(run.command(3, {2}), odd_one)), 2,
               {"disagree", "config", "rank 2 has \"lr: 0.5\""});

  // The same relative path leads to another file, or another folder, as it may on another host.
  const TinyRun other;
  const auto on_both = [&](const std::string& override) {
    const Command train = run.command(3, {1, {override}});
    return run_command(
        under_mpirun(1, joined(joined({"--wdir", run.scratch().path()}, train),
                               joined({":", "-n", "1", "--wdir", other.scratch().path()}, train))));
  };
  other.scratch().write("corpus.txt", std::string(321, 'x'));
  expect_error(on_both("data.train=corpus.txt"), 2, {"disagree", "data.train"});
  std::filesystem::create_directory(other.folder());
  expect_error(on_both("output=run"), 2, {"output:", "write"});
}

}  // namespace
}  // namespace plait::testing
