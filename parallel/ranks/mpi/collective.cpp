#include "parallel/ranks/mpi/collective.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"

namespace plait {
namespace {

using Kind = Transfer::Kind;

constexpr Index chunk_bytes = Messages::piece_bytes;

// GCC 12's std::ranges::copy would go byte by byte.
void copy_unless_same(std::span<const std::byte> from, std::span<std::byte> to) {
  if (from.data() != to.data()) std::copy_n(from.data(), from.size(), to.data());
}

// bf16 is added in fp32, and any other type as itself.
float widen(std::uint16_t value) { return bf16_to_float(value); }
auto widen(auto value) { return value; }
void store(float sum, std::uint16_t& out) { out = float_to_bf16(sum); }
void store(auto sum, auto& out) { out = sum; }

// Sums `Width` elements, which the compiler keeps in vector registers.
template <class Stored, std::size_t Width>
void sum_block(std::span<const std::byte* const> terms, std::size_t first, Stored* out) {
  std::array<decltype(widen(Stored{})), Width> sums;
  const auto* term = reinterpret_cast<const Stored*>(terms.front()) + first;
  for (std::size_t i = 0; i < Width; ++i) sums[i] = widen(term[i]);
  for (const std::byte* next : terms.subspan(1)) {
    term = reinterpret_cast<const Stored*>(next) + first;
    for (std::size_t i = 0; i < Width; ++i) sums[i] += widen(term[i]);
  }
  for (std::size_t i = 0; i < Width; ++i) store(sums[i], out[first + i]);
}

template <class Stored>
void sum(std::span<const std::byte* const> terms, std::span<std::byte> bytes) {
  constexpr std::size_t width = 16;
  auto* const out = reinterpret_cast<Stored*>(bytes.data());
  const std::size_t count = bytes.size() / sizeof(Stored);
  std::size_t i = 0;
  for (; i + width <= count; i += width) sum_block<Stored, width>(terms, i, out);
  for (; i < count; ++i) sum_block<Stored, 1>(terms, i, out);
}

// Adds the `terms` element by element, in their order, so that the bits of a sum do not depend on
// where the element lies. bf16 is added in fp32 and rounded once. `out` may be one of the terms.
void sum_in_order(DType type, std::span<const std::byte* const> terms, std::span<std::byte> out) {
  switch (type) {
    case DType::f32: return sum<float>(terms, out);
    case DType::bf16: return sum<std::uint16_t>(terms, out);
    case DType::f64: return sum<double>(terms, out);
    case DType::i64: return sum<std::uint64_t>(terms, out);  // Padding may overflow.
    default: fail("Ranks cannot add {} values.", name_of(type));
  }
}

}  // namespace

Collective::Collective(std::vector<int> members, int rank, int lane)
    : members_(std::move(members)), rank_(rank), lane_(lane), terms_(members_.size()) {}

void Collective::prepare(const Transfer& transfer) {
  const Index bytes = std::max(transfer.input.bytes(), transfer.output.bytes());
  for (Messages* messages : {&sends_, &receives_}) {
    messages->reserve(size() + transfer.runs.own.size() + bytes / chunk_bytes);
  }
  if (transfer.kind != Kind::all_reduce && transfer.kind != Kind::reduce_scatter) return;
  const std::size_t needed = (size() - 1) * round_up(std::min(bytes, chunk_bytes), 64);
  // A running collective has receives into the old inboxes, and prepares again when it begins.
  if (needed > inboxes_.size() && done()) inboxes_.resize(needed);
}

// Receives each other rank's part of the output, and sends it bytes_for(that rank).
void Collective::swap_parts(const auto& bytes_for) {
  phase_ = Phase::gather;
  const int tag = make_tag(lane_, Channel::gather, purpose_);
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank_ + distance) % size();
    receives_.receive(part(transfer_.output, peer), members_[peer], tag);
    sends_.send(bytes_for(peer), members_[peer], tag);
  }
}

void Collective::swap_runs() {
  phase_ = Phase::gather;
  const int tag = make_tag(lane_, Channel::gather, purpose_);
  for (int distance = 1; distance <= size(); ++distance) {
    const int peer = (rank_ + distance) % size();
    transfer_.for_each_run(rank_, peer, [&](const Tensor& sent, const Tensor& received) {
      if (peer == rank_) return copy_unless_same(bytes_of(sent), bytes_of(received));
      if (received.rows > 0) receives_.receive(bytes_of(received), members_[peer], tag);
      if (sent.rows > 0) sends_.send(bytes_of(sent), members_[peer], tag);
    });
  }
}

void Collective::begin(const Transfer& transfer, std::uint64_t purpose) {
  prepare(transfer);
  transfer_ = transfer;
  purpose_ = purpose;
  if (transfer.is_routed()) return swap_runs();
  if (size() == 1) return copy_unless_same(bytes_of(transfer.input), bytes_of(transfer.output));
  if (transfer.kind == Kind::all_gather) return gather(bytes_of(transfer.input));
  if (transfer.kind == Kind::all_to_all) {
    return swap_parts([&](int peer) { return part(transfer.input, peer); });
  }
  if (transfer.kind == Kind::all_reduce) {
    transfer_.input = transfer.input.reshaped(transfer.input.size(), 1);
    transfer_.output = transfer.output.reshaped(transfer.output.size(), 1);
  }
  scatter();
}

// A small all-reduce is bound by latency, so it takes one round: each rank adds up the whole
// tensor.
bool Collective::sums_everywhere() const {
  return transfer_.kind == Kind::all_reduce && transfer_.input.bytes() * (size() - 1) <= 32 << 10;
}

std::span<std::byte> Collective::part(const Tensor& whole, int rank) const {
  if (sums_everywhere()) return bytes_of(whole);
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
    sends_.send(part(transfer_.input, peer), members_[peer], tag);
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
  swap_parts([&](int /*peer*/) { return own; });
  const std::span<std::byte> copy = part(transfer_.output, rank_);
  const Index element = size_of(transfer_.output.type);
  const auto [begin, end] = transfer_.read_in_place;
  copy_unless_same(own.first(begin * element), copy);
  copy_unless_same(own.subspan(end * element), copy.subspan(end * element));
}

bool Collective::step() {
  if (done() || !receives_.done()) return false;
  // Nothing may be overwritten while another rank could still be reading it.
  const bool writes_only_own_part = phase_ == Phase::scatter && !sums_everywhere();
  if (!writes_only_own_part && !sends_.done()) return false;

  if (phase_ == Phase::scatter) {
    add_chunk();
  } else if (phase_ == Phase::drain && transfer_.kind == Kind::all_reduce && !sums_everywhere()) {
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
