#include "parallel/ranks/mpi/watchdog.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <optional>
#include <span>
#include <thread>
#include <tuple>
#include <vector>

#include <fmt/format.h>

#include "core/mapped.h"
#include "parallel/ranks/launcher.h"
#include "parallel/ranks/mpi/messages.h"

namespace plait {
namespace {

int control_tag() { return make_tag(0, Channel::control, 0); }

// A probe lets MPI work only after it has looked, so one miss proves nothing.
bool find_letter(MPI_Status& envelope) {
  int found = 0;
  for (int attempt = 0; attempt < 3 && found == 0; ++attempt) {
    MPI_Iprobe(MPI_ANY_SOURCE, control_tag(), MPI_COMM_WORLD, &found, &envelope);
  }
  return found != 0;
}

// Where following the waits from `rank` ends up: on a cycle, or at a rank that waits for no other.
int end_of_chain(std::span<const RankStatus> statuses, int rank) {
  for (std::size_t hop = 0; hop < statuses.size() && statuses[rank].awaited >= 0; ++hop) {
    rank = statuses[rank].awaited;
  }
  return rank;
}

// Another rank that waits, for the `accused` itself if there is one.
std::optional<int> find_witness(std::span<const RankStatus> statuses, int accused) {
  std::optional<int> witness;
  for (int rank = 0; rank < std::ssize(statuses); ++rank) {
    if (rank == accused || !statuses[rank].waiting) continue;
    if (statuses[rank].awaited == accused) return rank;
    if (!witness) witness = rank;
  }
  return witness;
}

std::string when(const RankStatus& status) {
  return status.step > 0 ? fmt::format("at step {}", status.step) : "before the first step";
}

// The rank to blame when every rank waits and none can move. Ranks that wait for it, directly or
// not, are innocent. Among ranks that wait for each other, it is the one that strayed from what it
// did in earlier steps, or failing that the one with the least company in its operation.
int find_stuck_rank(std::span<const RankStatus> statuses) {
  const auto suspect_of = [&](int rank) { return end_of_chain(statuses, rank); };
  return std::ranges::min(tabulated(statuses.size(), suspect_of), {}, [&](int rank) {
    const RankStatus& status = statuses[rank];
    const auto company = std::ranges::count(statuses, status.operation, &RankStatus::operation);
    return std::tuple(status.familiar, company, status.step, rank);
  });
}

// The message for a rank that stopped. `statuses` may be stale, or say nothing of some ranks.
std::string accuse(int rank, const std::string& host, std::span<const RankStatus> statuses,
                   bool deadlock, double timeout_s) {
  std::string message = fmt::format("rank {} stopped answering on {}: ", rank, host);
  if (deadlock) {
    message += fmt::format("it has been stuck in {} {} for {} s", statuses[rank].operation.data(),
                           when(statuses[rank]), timeout_s);
  } else {
    message += fmt::format("it has made no progress for {} s", timeout_s);
  }
  if (const std::optional<int> witness = find_witness(statuses, rank)) {
    message += fmt::format(", while rank {} waits in {} {}", *witness,
                           statuses[*witness].operation.data(), when(statuses[*witness]));
  }
  return message + (deadlock
                        ? ". The ranks disagree on what comes next, or cannot reach each other."
                        : ". Check that host and its network. If the rank is only slow, raise "
                          "parallel.timeout_s.");
}

}  // namespace

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("error: {}\n", message).c_str(), stderr);
}

Watchdog::Watchdog(int rank, int size)
    : rank_(rank), hosts_(size, "an unknown host"), statuses_(size), peers_(size) {}

void Watchdog::poll(const RankStatus& own) {
  // Time that this rank was away is not held against others: the whole job may have been suspended.
  const Clock::time_point now = Clock::now();
  const double elapsed_s = std::min(Seconds(now - last_poll_).count(), 0.5);
  last_poll_ = now;
  statuses_[rank_] = own;
  read_mail();
  if (rank_ == 0) {
    watch_all(elapsed_s);
  } else {
    watch_leader(elapsed_s);
  }
}

void Watchdog::post(int rank, Topic topic, std::string_view body) {
  Letter& letter = outbox_.emplace_back(Letter{static_cast<char>(topic) + std::string(body)});
  MPI_Isend(letter.bytes.data(), static_cast<int>(letter.bytes.size()), MPI_BYTE, rank,
            control_tag(), MPI_COMM_WORLD, &letter.request);
}

void Watchdog::read_mail() {
  for (MPI_Status envelope; find_letter(envelope);) {
    int size = 0;
    MPI_Get_count(&envelope, MPI_BYTE, &size);
    std::string bytes(size, '\0');
    MPI_Recv(bytes.data(), size, MPI_BYTE, envelope.MPI_SOURCE, envelope.MPI_TAG, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    read_letter(envelope.MPI_SOURCE, static_cast<Topic>(bytes[0]), bytes.substr(1));
  }
  for (auto letter = outbox_.begin(); letter != outbox_.end();) {
    int sent = 0;
    MPI_Test(&letter->request, &sent, MPI_STATUS_IGNORE);
    letter = sent != 0 ? outbox_.erase(letter) : std::next(letter);
  }
}

void Watchdog::read_letter(int sender, Topic topic, std::string_view body) {
  switch (topic) {
    case Topic::question:
      peers_[sender] = {};
      return post(sender, Topic::status,
                  {reinterpret_cast<const char*>(&statuses_[rank_]), sizeof(RankStatus)});
    case Topic::status:
      peers_[sender] = {};
      std::memcpy(&statuses_[sender], body.data(), std::min(body.size(), sizeof(RankStatus)));
      return;
    case Topic::error:
      if (report_) return;
      report_ = {
          .status = body[0],
          .message = fmt::format("{} (rank {} on {})", body.substr(1), sender, hosts_[sender])};
      return;
    case Topic::ended: await_abort(body[0]);
  }
}

void Watchdog::watch_all(double elapsed_s) {
  // If this rank is about to meet the same error, the message should not single out another.
  if (report_) report_->age_s += elapsed_s;
  if (report_ && report_->age_s > 0.5) speak(report_->status, report_->message);

  const double interval_s = std::min(1.0, timeout_s_ / 8);
  for (int rank = 1; rank < std::ssize(peers_); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.asked && peer.waited_s > timeout_s_ && statuses_[0].waiting) blame(rank, false);
    peer.waited_s += elapsed_s;
    if (!peer.asked && peer.waited_s >= interval_s) {
      post(rank, Topic::question);
      peer = {.asked = true};
    }
  }

  // A status may be an interval old, and a silent rank is the better suspect, so this comes later.
  const auto stuck = [&](const RankStatus& status) {
    return status.waiting && status.idle_s > timeout_s_ + 2 * interval_s;
  };
  if (std::ranges::all_of(statuses_, stuck)) blame(find_stuck_rank(statuses_), true);
}

void Watchdog::watch_leader(double elapsed_s) {
  peers_[0].waited_s += elapsed_s;
  if (statuses_[rank_].waiting && peers_[0].waited_s > timeout_s_ + turn_s()) blame(0, false);
}

// How long this rank leaves it to lower ones to speak.
double Watchdog::turn_s() const { return rank_ == 0 ? 0 : 2 + std::log2(rank_); }

void Watchdog::blame(int rank, bool deadlock) {
  keep_mpirun_from_lingering();
  speak(1, accuse(rank, hosts_[rank], statuses_, deadlock, timeout_s_));
}

void Watchdog::speak(int status, const std::string& message) {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != rank_) post(rank, Topic::ended, std::string(1, static_cast<char>(status)));
  }
  print_error(message);
  abort_job(status);
}

void Watchdog::fail(int status, const std::string& message, bool may_use_mpi) {
  // Short enough to go at once, so that rank 0 never waits for the rest.
  constexpr std::size_t longest_report = 3000;
  if (rank_ != 0 && may_use_mpi) {
    post(0, Topic::error, static_cast<char>(status) + message.substr(0, longest_report));
  }
  const Clock::time_point start = Clock::now();
  const Seconds patience(rank_ == 0 ? 0 : 2 * turn_s());
  do {
    if (may_use_mpi) read_mail();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  } while (Clock::now() - start < patience);
  speak(status,
        rank_ == 0 ? message : fmt::format("{} (rank {} on {})", message, rank_, hosts_[rank_]));
}

}  // namespace plait
