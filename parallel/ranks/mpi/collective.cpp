#include "parallel/ranks/mpi/collective.h"

#include <algorithm>
#include <utility>

#include "parallel/ranks/mpi/sum.h"

namespace plait {
namespace {

using Kind = Transfer::Kind;

constexpr Index chunk_bytes = 256 << 10;

// GCC 12's std::ranges::copy would go byte by byte.
void copy_unless_same(std::span<const std::byte> from, std::span<std::byte> to) {
  if (from.data() != to.data()) std::copy_n(from.data(), from.size(), to.data());
}

}  // namespace

Collective::Collective(std::vector<int> members, int rank, int lane)
    : members_(std::move(members)), rank_(rank), lane_(lane), terms_(members_.size()) {}

void Collective::prepare(const Transfer& transfer) {
  const Index bytes = std::max(transfer.input.bytes(), transfer.output.bytes());
  sends_.reserve(size() + bytes / chunk_bytes + size() * (bytes / Messages::piece_bytes));
  receives_.reserve(size() + bytes / Messages::piece_bytes);
  if (transfer.kind == Kind::all_gather || transfer.kind == Kind::all_to_all) return;
  const std::size_t needed = (size() - 1) * round_up(std::min(bytes, chunk_bytes), 64);
  // A running collective has receives into the old inboxes, and prepares again when it begins.
  if (needed > inboxes_.size() && done()) inboxes_.resize(needed);
}

void Collective::begin(const Transfer& transfer, std::uint64_t purpose) {
  prepare(transfer);
  transfer_ = transfer;
  purpose_ = purpose;
  if (size() == 1) return copy_unless_same(bytes_of(transfer.input), bytes_of(transfer.output));
  if (transfer.kind == Kind::all_gather) return gather(bytes_of(transfer.input));
  if (transfer.kind == Kind::all_to_all) return trade();
  if (transfer.kind == Kind::all_reduce) {
    transfer_.input = transfer.input.reshaped(transfer.input.size(), 1);
    transfer_.output = transfer.output.reshaped(transfer.output.size(), 1);
  }
  scatter();
}

// A small all-reduce costs its number of rounds, so each rank adds the whole, and none gathers.
bool Collective::sums_everywhere(const Transfer& transfer) const {
  return transfer.kind == Kind::all_reduce && transfer.input.bytes() * (size() - 1) <= 32 << 10;
}

std::span<std::byte> Collective::part(const Tensor& whole, int rank) const {
  if (sums_everywhere(transfer_)) return bytes_of(whole);
  return bytes_of(transfer_.part(whole, size(), rank));
}

std::span<std::byte> Collective::own_sum() const {
  const Tensor& output = transfer_.output;
  return transfer_.kind == Kind::all_reduce ? part(output, rank_) : bytes_of(output);
}

std::span<std::byte> Collective::next_chunk() const {
  const std::span<std::byte> rest = own_sum().subspan(summed_bytes_);
  return rest.first(std::min<std::size_t>(rest.size(), chunk_bytes));
}

std::byte* Collective::inbox(int rank) {
  return inboxes_.data() + inboxes_.size() / (size() - 1) * (rank < rank_ ? rank : rank - 1);
}

// All chunks are offered at once, so that a rank can fetch them while the sender computes.
void Collective::scatter() {
  phase_ = Phase::scatter;
  summed_bytes_ = 0;
  fetch_chunk();
  const int tag = make_tag(lane_, Channel::scatter, purpose_);
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank_ + distance) % size();
    for_each_piece(part(transfer_.input, peer), chunk_bytes,
                   [&](std::span<std::byte> chunk) { sends_.send(chunk, members_[peer], tag); });
  }
}

void Collective::fetch_chunk() {
  const int tag = make_tag(lane_, Channel::scatter, purpose_);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank_) receives_.receive({inbox(peer), next_chunk().size()}, members_[peer], tag);
  }
}

void Collective::add_chunk() {
  const std::byte* const own = part(transfer_.input, rank_).data() + summed_bytes_;
  for (int peer = 0; peer < size(); ++peer) terms_[peer] = peer == rank_ ? own : inbox(peer);
  sum_in_order(transfer_.input.type, terms_, next_chunk());
  summed_bytes_ += next_chunk().size();
  if (next_chunk().empty()) {
    phase_ = Phase::drain;
  } else {
    fetch_chunk();
  }
}

void Collective::gather(std::span<const std::byte> own) {
  phase_ = Phase::gather;
  const int tag = make_tag(lane_, Channel::gather, purpose_);
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank_ + distance) % size();
    receives_.receive(part(transfer_.output, peer), members_[peer], tag);
    sends_.send(own, members_[peer], tag);
  }
  const std::span<std::byte> copy = part(transfer_.output, rank_);
  const Index element = size_of(transfer_.output.type);
  const auto [begin, end] = transfer_.read_in_place;
  copy_unless_same(own.first(begin * element), copy);
  copy_unless_same(own.subspan(end * element), copy.subspan(end * element));
}

void Collective::trade() {
  phase_ = Phase::gather;
  const int tag = make_tag(lane_, Channel::gather, purpose_);
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank_ + distance) % size();
    receives_.receive(part(transfer_.output, peer), members_[peer], tag);
    sends_.send(part(transfer_.input, peer), members_[peer], tag);
  }
}

bool Collective::step() {
  if (done() || !receives_.done()) return false;
  // Nothing may be overwritten while another rank could still be reading it.
  const bool writes_only_own_part = phase_ == Phase::scatter && !sums_everywhere(transfer_);
  if (!writes_only_own_part && !sends_.done()) return false;

  if (phase_ == Phase::scatter) {
    add_chunk();
  } else if (phase_ == Phase::drain && transfer_.kind == Kind::all_reduce &&
             !sums_everywhere(transfer_)) {
    gather(own_sum());
  } else {
    phase_ = Phase::done;
  }
  return true;
}

bool Collective::advance() {
  bool moved = false;
  while (true) {
    moved |= receives_.advance();
    moved |= sends_.advance();
    if (!step()) return moved;
    moved = true;
  }
}

}  // namespace plait
