#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <mpi.h>

#include "core/range.h"

namespace plait {

// All traffic shares MPI's world communicator, because making another is a wait without a deadline.
// Tags keep it apart: each group has a lane, and in it a channel for each use.
constexpr int lane_count = 256;
enum class Channel { control, point_to_point, exchange, scatter, gather };

// Messages of a lane and channel match in order. The rest of the tag is a hash of what the message
// is for, so that ranks in different operations wait, and are found out, rather than swap data.
int make_tag(int lane, Channel channel, std::uint64_t purpose);

// Messages in flight. Ranks are the world's. Anything from no bytes to more than 2^31 will do.
class Messages {
 public:
  // Longer messages go in pieces. Over TCP, or between processes that may not read each other's
  // memory, as in many containers, MPI moves a few fragments each time that it is asked. A rank
  // that saw no message end would take itself for idle, and sleep between those.
  static constexpr Index piece_bytes = 256 << 10;

  void reserve(Index count) { pending_.reserve(count); }

  // Ends only once the receiver has begun, so that no buffer can hide a deadlock.
  void send(std::span<const std::byte> bytes, int rank, int tag);
  void receive(std::span<std::byte> bytes, int rank, int tag);

  // Lets MPI work. Returns whether a message ended.
  bool advance();
  bool done() const { return pending_.empty(); }
  // The rank at the other end of the oldest message in flight.
  int awaited() const { return pending_[ended_].rank; }

 private:
  struct Pending {
    MPI_Request request = MPI_REQUEST_NULL;
    int rank = 0;
  };

  std::vector<Pending> pending_;
  std::size_t ended_ = 0;
};

}  // namespace plait
