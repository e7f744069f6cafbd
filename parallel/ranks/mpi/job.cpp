#include "parallel/ranks/mpi/job.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include <fmt/format.h>
#include <unistd.h>

#include "core/random.h"
#include "parallel/ranks/launcher.h"

namespace plait {
namespace {

using namespace std::chrono_literals;

// Starting and ending MPI block inside the library, where no rank can be asked. While this thread
// lives, it ends the process at the deadline.
std::jthread set_alarm(double seconds, const char* when) {
  return std::jthread([=](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, Seconds(std::min(seconds, 1e6)),
                                           [] { return false; });
    if (stop.stop_requested()) return;
    keep_mpirun_from_lingering();
    print_error(
        fmt::format("a rank stopped answering {}. Check the hosts and their network.", when));
    std::_Exit(1);
  });
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

void set_operation(RankStatus& status, std::string_view operation) {
  status.operation = {};
  operation.copy(status.operation.data(), status.operation.size() - 1);
}

Job::Job() : joined_(started_with_other_ranks()), host_(host_name()) {
  if (!joined_) return;
  skip_needless_network_search();
  const std::jthread alarm = set_alarm(default_timeout_s, "while MPI was starting");
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm local = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &local);
  MPI_Comm_rank(local, &local_rank_);
  MPI_Comm_size(local, &local_ranks_);
  MPI_Comm_free(&local);
  crowded_ = local_ranks_ > sysconf(_SC_NPROCESSORS_ONLN);
  if (size_ > 1) watchdog_.emplace(rank_, size_);
}

Job::~Job() {
  if (!joined_) return;
  const std::jthread alarm =
      set_alarm(watchdog_ ? watchdog_->timeout_s() : default_timeout_s, "after the work was done");
  MPI_Finalize();
}

void Job::open_lane(int lane, Lane& user) {
  lanes_[lane] = &user;
  lanes_end_ = std::max(lanes_end_, lane + 1);
}

void Job::close_lane(int lane) { lanes_[lane] = nullptr; }

bool Job::begin_transfer(std::uint64_t signature) {
  ++transfers_in_flight_;
  path_ = mix(path_, signature);
  const std::size_t bit = path_ % paths_taken_.size();
  const bool familiar = paths_taken_[bit];
  paths_taken_[bit] = true;
  return familiar;
}

void Job::set_step(Index step) {
  step_ = step;
  path_ = 0;
}

bool Job::advance() {
  bool moved = false;
  for (int lane = 0; lane < lanes_end_ && transfers_in_flight_ > 0; ++lane) {
    if (lanes_[lane] != nullptr) moved |= lanes_[lane]->advance();
  }
  return moved;
}

void Job::make_progress() {
  if (!watchdog_) return;
  const Clock::time_point now = Clock::now();
  if (now < next_advance_) return;
  next_advance_ = now + 50us;
  advance();
  if (watchdog_->due(now)) watchdog_->poll({.step = step_});
}

// Short waits only yield. Longer ones sleep for a fraction of the time already lost, which bounds
// both the delay that sleeping adds and the CPU time that waiting takes.
void Job::pause(Clock::duration idle, Clock::duration longest_sleep) const {
  if (idle < (crowded_ ? 100us : 2000us)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min(idle / (crowded_ ? 4 : 32), longest_sleep));
}

void Job::wait(const std::function<bool()>& done, const Describe& describe,
               Clock::duration longest_sleep) {
  Clock::time_point last_move = Clock::now();
  while (!done()) {
    const bool moved = advance();
    const Clock::time_point now = Clock::now();
    if (moved) last_move = now;
    if (watchdog_ && watchdog_->due(now)) {
      RankStatus status{
          .step = step_, .waiting = !moved, .idle_s = Seconds(now - last_move).count()};
      if (status.waiting) describe(status);
      watchdog_->poll(status);
    }
    if (!moved) pause(now - last_move, longest_sleep);
  }
}

}  // namespace plait
