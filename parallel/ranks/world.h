#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/communicator.h"
#include "core/reporter.h"

namespace plait {

class Job;

// This process's place among the ranks of a job. Under mpirun or srun it joins MPI; otherwise it
// is the only rank, and MPI is never started. A process makes one, and uses it and its groups from
// one thread.
class World {
 public:
  World();
  ~World();

  // All ranks. Groups that are split from it must not outlive the world.
  ProcessGroup& group() { return *group_; }
  int rank() const { return group_->rank(); }
  int size() const { return group_->size(); }

  // Only the first rank's prints. On every rank, progress keeps it from seeming to hang.
  const Reporter& reporter() const { return reporter_; }

  // Among the ranks of this host.
  int local_rank() const;
  int local_ranks() const;
  const std::string& host() const;

  // Refuses if the launcher has started other processes that this one cannot reach.
  void require_all_ranks() const;

  // How long a rank may go without progress while another waits: 600 s at first. Past it, the job
  // ends with status 1 and a message that names the rank.
  void set_timeout(double seconds);
  // Call as each step begins. Messages name the step.
  void set_step(Index step);

  // Collective. Runs a command and returns the program's exit status: the command's own, 2 after an
  // InputError, or 1 after any other exception. However many ranks throw, one message goes to
  // standard error. With several ranks, any status but 0 ends all of them here, and is mpirun's.
  int run(const std::function<int()>& command);

 private:
  std::unique_ptr<Job> job_;
  std::unique_ptr<ProcessGroup> group_;
  Reporter reporter_;
};

}  // namespace plait
