#include "parallel/ranks/world.h"

#include <algorithm>
#include <cstdio>
#include <new>
#include <numeric>

#include "core/error.h"
#include "parallel/ranks/launcher.h"
#include "parallel/ranks/mpi/job.h"
#include "parallel/ranks/mpi/mpi_group.h"

namespace plait {
namespace {

struct Ending {
  int status = 0;
  std::optional<std::string> error;
};

Ending attempt(const std::function<int()>& command) {
  try {
    return {command()};
  } catch (const InputError& error) {
    return {2, error.what()};
  } catch (const std::bad_alloc&) {
    return {1, "The host ran out of memory."};
  } catch (const std::exception& error) {
    return {1, error.what()};
  }
}

}  // namespace

World::World() : job_(std::make_unique<Job>()) {
  std::vector<int> members(job_->size());
  std::iota(members.begin(), members.end(), 0);
  group_ = std::make_unique<MpiGroup>(*job_, std::move(members), /*lane=*/0, "world");
  if (size() > 1) job_->watchdog().set_hosts(group_->exchange(host()));
  if (rank() == 0) reporter_ = stderr_reporter();
  reporter_.progress = [this, print = reporter_.progress](std::string_view task, Index done,
                                                          Index total) {
    group_->make_progress();
    if (print) print(task, done, total);
  };
}

World::~World() = default;

int World::local_rank() const { return job_->local_rank(); }
int World::local_ranks() const { return job_->local_ranks(); }
const std::string& World::host() const { return job_->host(); }

void World::require_all_ranks() const {
  if (size() > 1) return;
  if (const std::string mismatch = launcher_mismatch(); !mismatch.empty()) refuse("{}", mismatch);
}

void World::set_timeout(double seconds) {
  if (size() > 1) job_->watchdog().set_timeout(seconds);
}

void World::set_step(Index step) { job_->set_step(step); }

int World::run(const std::function<int()>& command) {
  const auto [own_status, error] = attempt(command);
  if (size() == 1) {
    if (error) print_error(*error);
    return own_status;
  }
  // The exception may have freed memory that transfers still point at.
  if (error) job_->watchdog().fail(own_status, *error, job_->transfers_in_flight() == 0);

  std::fflush(nullptr);
  auto& all = static_cast<MpiGroup&>(*group_);
  int status = 0;
  for (const std::string& text : all.exchange(std::to_string(own_status), "the end of the job")) {
    status = std::max(status, std::stoi(text));
  }
  if (status == 0) return 0;
  if (rank() == 0) abort_job(status);
  await_abort(status);
}

}  // namespace plait
