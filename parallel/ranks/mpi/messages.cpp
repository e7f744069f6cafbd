#include "parallel/ranks/mpi/messages.h"

#include <algorithm>
#include <utility>

namespace plait {
namespace {

// Calls `visit` on consecutive pieces of a message. An empty message is one empty piece, so that
// its two ends still meet.
template <class Byte, class Visit>
void for_each_piece(std::span<Byte> bytes, const Visit& visit) {
  do {
    const std::size_t size = std::min<std::size_t>(Messages::piece_bytes, bytes.size());
    visit(bytes.first(size));
    bytes = bytes.subspan(size);
  } while (!bytes.empty());
}

}  // namespace

int make_tag(int lane, Channel channel, std::uint64_t purpose) {
  constexpr int channels = static_cast<int>(Channel::gather) + 1;
  const int* largest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  const auto check = static_cast<int>(purpose % (*largest_tag / (lane_count * channels)));
  return (check * lane_count + lane) * channels + static_cast<int>(channel);
}

void Messages::send(std::span<const std::byte> bytes, int rank, int tag) {
  for_each_piece(bytes, [&](std::span<const std::byte> piece) {
    pending_.push_back({.rank = rank});
    MPI_Issend(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, rank, tag, MPI_COMM_WORLD,
               &pending_.back().request);
  });
}

void Messages::receive(std::span<std::byte> bytes, int rank, int tag) {
  for_each_piece(bytes, [&](std::span<std::byte> piece) {
    pending_.push_back({.rank = rank});
    MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, rank, tag, MPI_COMM_WORLD,
              &pending_.back().request);
  });
}

bool Messages::advance() {
  const std::size_t before = ended_;
  for (; ended_ < pending_.size(); ++ended_) {
    int ended = 0;
    MPI_Test(&pending_[ended_].request, &ended, MPI_STATUS_IGNORE);
    if (ended == 0) return ended_ > before;
  }
  pending_.clear();
  return std::exchange(ended_, 0) > before;
}

}  // namespace plait
