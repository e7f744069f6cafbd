#pragma once

#include <array>
#include <chrono>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <mpi.h>

#include "core/range.h"

namespace plait {

// What a rank tells rank 0 about itself. It travels as bytes.
struct RankStatus {
  Index step = 0;  // 0 before the first.
  bool waiting = false;
  int awaited = -1;                  // The rank it waits for, if it knows.
  bool familiar = false;             // An earlier step had the same transfers up to this one.
  double idle_s = 0;                 // Since anything last moved in this wait.
  std::array<char, 96> operation{};  // The one it waits in: "the tensor all-reduce of 64 bytes".
};

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr double default_timeout_s = 600;

// Ends the job, with one message, when a rank fails or stops.
//
// Rank 0 asks every rank for its status about once a second. A rank answers only from `poll`, which
// its main thread reaches by working or by waiting, so the rank that stays silent is the one that
// stopped, and never one that waits for it. Rank 0 also hears of errors, and is the one to speak.
// If it falls silent itself the others speak instead, the lowest first.
class Watchdog {
 public:
  Watchdog(int rank, int size);

  double timeout_s() const { return timeout_s_; }
  void set_timeout(double seconds) { timeout_s_ = seconds; }
  void set_hosts(std::vector<std::string> hosts) { hosts_ = std::move(hosts); }

  bool due(Clock::time_point now) const {
    return now - last_poll_ >= std::chrono::milliseconds(20);
  }
  void poll(const RankStatus& own);

  // Reports this rank's error, and waits for the end. Unless `may_use_mpi`, it waits in silence.
  [[noreturn]] void fail(int status, const std::string& message, bool may_use_mpi);

 private:
  enum class Topic : char { question, status, error, ended };

  struct Peer {
    bool asked = false;
    double waited_s = 0;  // For the answer if it was asked, else since it answered.
  };
  struct Report {
    int status = 0;
    std::string message;
    double age_s = 0;
  };
  struct Letter {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void post(int rank, Topic topic, std::string_view body = {});
  void read_mail();
  void read_letter(int sender, Topic topic, std::string_view body);
  void watch_all(double elapsed_s);
  void watch_leader(double elapsed_s);
  double turn_s() const;
  [[noreturn]] void blame(int rank, bool deadlock);
  [[noreturn]] void speak(int status, const std::string& message);

  int rank_;
  double timeout_s_ = default_timeout_s;
  Clock::time_point last_poll_ = Clock::now();
  std::vector<std::string> hosts_;
  std::vector<RankStatus> statuses_;
  std::vector<Peer> peers_;
  std::optional<Report> report_;
  std::list<Letter> outbox_;
};

void print_error(std::string_view message);

}  // namespace plait
