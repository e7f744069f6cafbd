#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "parallel/ranks/mpi/messages.h"
#include "parallel/ranks/mpi/watchdog.h"

namespace plait {

// What the groups of one process share: MPI, the waiting loop and the watchdog.
class Job {
 public:
  // Something with transfers in flight.
  class Lane {
   public:
    // Returns whether anything happened.
    virtual bool advance() = 0;

   protected:
    ~Lane() = default;
  };

  // Fills in `operation`, and what else it knows. Called only when a wait is long.
  using Describe = std::function<void(RankStatus&)>;

  Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  int local_ranks() const { return local_ranks_; }
  const std::string& host() const { return host_; }
  // Only in a job of several ranks.
  Watchdog& watchdog() { return *watchdog_; }

  bool lane_is_free(int lane) const { return lanes_[lane] == nullptr; }
  void open_lane(int lane, Lane& user);
  void close_lane(int lane);

  // Notes a transfer that has begun. Returns whether an earlier step went the same way so far.
  bool begin_transfer(std::uint64_t signature);
  void end_transfer() { --transfers_in_flight_; }
  int transfers_in_flight() const { return transfers_in_flight_; }

  void set_step(Index step);
  void make_progress();
  void wait(const std::function<bool()>& done, const Describe& describe,
            Clock::duration longest_sleep = std::chrono::milliseconds(5));

 private:
  bool advance();
  void pause(Clock::duration idle, Clock::duration longest_sleep) const;

  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_ranks_ = 1;
  bool joined_ = false;
  bool crowded_ = false;  // The host has more ranks than cores.
  std::string host_;
  std::optional<Watchdog> watchdog_;

  std::array<Lane*, lane_count> lanes_{};
  int lanes_end_ = 0;
  int transfers_in_flight_ = 0;
  Clock::time_point next_advance_;

  Index step_ = 0;
  std::uint64_t path_ = 0;  // A hash of this step's transfers so far.
  std::bitset<1 << 20> paths_taken_;
};

// Sets a status's `operation`, cut short if need be.
void set_operation(RankStatus& status, std::string_view operation);

}  // namespace plait
