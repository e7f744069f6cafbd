#pragma once

// What a rank knows of the program that started it: mpirun, or Slurm's srun.

#include <string>

namespace plait {

// Whether to start MPI.
bool started_with_other_ranks();

// For a process that MPI has found to be alone: what to tell the user if its launcher has started
// others too. Each would train a model of its own. Empty if it has not.
std::string launcher_mismatch();

// Whether Open MPI's own launcher started this rank. It, or its daemon on this host, is the parent.
bool started_by_mpirun();

// Call before MPI starts. On one host, looking for network adapters is half of Open MPI's start-up.
// A user's own choice of transport wins.
void skip_needless_network_search();

// Ends all ranks, and makes the launcher exit with `status` without a word of its own.
[[noreturn]] void abort_job(int status);

// Waits for another rank's `abort_job`. Leaving first would make this one seem the cause.
[[noreturn]] void await_abort(int status);

// After an abort, mpirun waits for every host to confirm, and for one that cannot be reached until
// TCP gives up. This leaves a process behind that makes it exit, with status 1, after five seconds.
void keep_mpirun_from_lingering();

}  // namespace plait
