#include "parallel/ranks/mpi/mpi_group.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/random.h"

namespace plait {
namespace {

using Kind = Transfer::Kind;

bool is_collective(const Transfer& transfer) {
  return transfer.kind != Kind::send && transfer.kind != Kind::receive;
}

// The tensor that is the same size on all ranks.
const Tensor& whole_of(const Transfer& transfer) {
  const bool is_output = transfer.kind == Kind::all_gather || transfer.kind == Kind::receive;
  return is_output ? transfer.output : transfer.input;
}

// What the ranks of a transfer must agree on.
std::uint64_t signature_of(const Transfer& transfer) {
  const Tensor& whole = whole_of(transfer);
  const std::uint64_t size = mix(0, whole.bytes());
  if (!is_collective(transfer)) return size;
  const Index rows = transfer.kind == Kind::all_reduce ? whole.size() : whole.rows;
  return mix(mix(size, rows), static_cast<int>(transfer.kind));
}

std::span<std::byte> bytes_of(std::string& text) { return std::as_writable_bytes(std::span(text)); }

}  // namespace

MpiGroup::MpiGroup(Job& job, std::vector<int> members, int lane, std::string name)
    : job_(job),
      members_(std::move(members)),
      rank_(static_cast<int>(std::ranges::find(members_, job.rank()) - members_.begin())),
      lane_(lane),
      name_(std::move(name)),
      collective_(members_, rank_, lane),
      sends_(members_.size()),
      receives_(members_.size()) {
  if (size() > 1) job_.open_lane(lane_, *this);
}

MpiGroup::~MpiGroup() {
  if (size() > 1) job_.close_lane(lane_);
}

void MpiGroup::check(const Transfer& transfer) const {
  const Tensor& whole = whole_of(transfer);
  bool fits = transfer.input.contiguous() && transfer.output.contiguous();
  if (transfer.is_routed()) {
    fits = fits && transfer.runs.own.rows == size() && transfer.runs.of_peers.rows == size();
  } else if (is_collective(transfer)) {
    const Tensor& other = transfer.kind == Kind::all_gather ? transfer.input : transfer.output;
    const Tensor own = transfer.part(whole, size(), rank_);
    const bool has_part =
        transfer.kind == Kind::all_gather || transfer.kind == Kind::reduce_scatter;
    fits = fits && other.bytes() == (has_part ? own : whole).bytes() &&
           (transfer.kind != Kind::all_to_all || whole.rows == size());
  } else {
    fits = fits && transfer.peer >= 0 && transfer.peer < size() && transfer.peer != rank_;
  }
  if (!fits) {
    fail("A {} {} of {} x {} has the wrong peer, or operands that are strided or do not match.",
         name_, name_of(transfer.kind), whole.rows, whole.columns);
  }
}

void MpiGroup::add_slot() {
  free_slots_.push_back(static_cast<int>(slots_.size()));
  slots_.emplace_back().messages.reserve(2);
  queue_.reserve(free_slots_.capacity());
  messages_.reserve(free_slots_.capacity());
}

void MpiGroup::prepare(const Transfer& transfer) {
  check(transfer);
  // Enough for every prepared transfer to be in flight at once, within reason.
  if (slots_.size() < 1024) add_slot();
  if (is_collective(transfer)) collective_.prepare(transfer);
}

Ticket MpiGroup::start(const Transfer& transfer) {
  check(transfer);
  if (free_slots_.empty()) add_slot();
  const int index = free_slots_.back();
  free_slots_.pop_back();
  Slot& slot = slots_[index];
  const std::uint64_t signature = signature_of(transfer);
  slot.transfer = transfer;
  slot.done = false;
  slot.familiar = job_.begin_transfer(mix(signature, lane_));

  if (is_collective(transfer)) {
    slot.purpose = mix(signature, collectives_++);
    queue_.push_back(index);
    if (queue_.size() == 1) collective_.begin(transfer, slot.purpose);
    if (collective_.done()) advance_collectives();
    return Ticket{index};
  }
  const bool sends = transfer.kind == Kind::send;
  const std::uint64_t purpose = mix(signature, (sends ? sends_ : receives_)[transfer.peer]++);
  const int tag = make_tag(lane_, Channel::point_to_point, purpose);
  if (sends) {
    slot.messages.send(bytes_of(transfer.input), members_[transfer.peer], tag);
  } else {
    slot.messages.receive(bytes_of(transfer.output), members_[transfer.peer], tag);
  }
  messages_.push_back(index);
  return Ticket{index};
}

void MpiGroup::finish(Ticket ticket) {
  const Slot& slot = slots_[static_cast<int>(ticket)];
  if (!slot.done) {
    job_.wait([&] { return slot.done; }, [&](RankStatus& status) { describe(slot, status); });
  }
  free_slots_.push_back(static_cast<int>(ticket));
}

void MpiGroup::describe(const Slot& slot, RankStatus& status) const {
  const bool queued = is_collective(slot.transfer);
  const Slot& running = queued ? slots_[queue_.front()] : slot;
  status.awaited = queued ? collective_.awaited() : slot.messages.awaited();
  status.familiar = running.familiar;
  set_operation(status, fmt::format("the {} {} of {} bytes", name_, name_of(running.transfer.kind),
                                    whole_of(running.transfer).bytes()));
}

void MpiGroup::retire(Slot& slot) {
  slot.done = true;
  job_.end_transfer();
}

bool MpiGroup::advance_collectives() {
  bool moved = false;
  while (!queue_.empty()) {
    moved |= collective_.advance();
    if (!collective_.done()) break;
    retire(slots_[queue_.front()]);
    queue_.erase(queue_.begin());
    if (queue_.empty()) break;
    const Slot& next = slots_[queue_.front()];
    collective_.begin(next.transfer, next.purpose);
  }
  return moved;
}

bool MpiGroup::advance() {
  bool moved = advance_collectives();
  for (const int index : messages_) {
    moved |= slots_[index].messages.advance();
    if (slots_[index].messages.done()) retire(slots_[index]);
  }
  std::erase_if(messages_, [&](int index) { return slots_[index].done; });
  return moved;
}

void MpiGroup::wait_until(const std::function<bool()>& done, std::string_view operation) {
  // A GPU has nothing to do from the end of a step until the host wakes.
  constexpr std::chrono::microseconds longest_sleep{50};
  job_.wait(done, [&](RankStatus& status) { set_operation(status, operation); }, longest_sleep);
}

// Fills each other rank's entry of `all`, which has the right size already.
void MpiGroup::swap_with_all(std::string_view own, std::vector<std::string>& all,
                             std::string_view operation) {
  if (size() == 1) return;
  const std::uint64_t signature = site_key(0, operation);
  const bool familiar = job_.begin_transfer(mix(signature, lane_));
  const int tag = make_tag(lane_, Channel::exchange, mix(signature, collectives_++));

  Messages messages;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank_) continue;
    messages.receive(bytes_of(all[peer]), members_[peer], tag);
    messages.send(std::as_bytes(std::span(own)), members_[peer], tag);
  }
  const auto done = [&] {
    messages.advance();
    return messages.done();
  };
  job_.wait(done, [&](RankStatus& status) {
    status.awaited = messages.awaited();
    status.familiar = familiar;
    set_operation(status, operation);
  });
  job_.end_transfer();
}

std::vector<std::string> MpiGroup::exchange(std::string_view bytes, std::string_view operation) {
  // Most exchanges are short enough to travel with their length, in one round.
  constexpr std::size_t digits = 20;
  constexpr std::size_t short_size = 44;
  const std::string_view head = bytes.substr(0, short_size);
  std::string envelope = fmt::format("{:{}}{}", bytes.size(), digits, head);
  envelope.resize(digits + short_size);
  std::vector<std::string> all(size(), envelope);
  swap_with_all(envelope, all, operation);

  bool all_short = true;
  for (std::string& entry : all) {
    const std::size_t length = std::stoull(entry.substr(0, digits));
    all_short = all_short && length <= short_size;
    entry.erase(0, digits).resize(length);
  }
  all[rank_] = bytes;
  if (!all_short) swap_with_all(bytes, all, operation);
  return all;
}

std::vector<std::string> MpiGroup::exchange(std::string_view bytes) {
  return exchange(bytes, fmt::format("the {} exchange", name_));
}

std::unique_ptr<ProcessGroup> MpiGroup::split(int color, std::string_view name) {
  std::string own;
  for (int lane = 0; lane < lane_count; ++lane) own += job_.lane_is_free(lane) ? 'y' : 'n';
  own += std::to_string(color);
  const std::vector<std::string> all = exchange(own, fmt::format("making the {} group", name));

  std::vector<int> members;
  for (int peer = 0; peer < size(); ++peer) {
    if (all[peer].substr(lane_count) == std::to_string(color)) members.push_back(members_[peer]);
  }
  for (int lane = 0; lane < lane_count; ++lane) {
    if (std::ranges::all_of(all, [&](const std::string& entry) { return entry[lane] == 'y'; })) {
      return std::make_unique<MpiGroup>(job_, std::move(members), lane, std::string(name));
    }
  }
  fail("A job can have at most {} groups of ranks at once.", lane_count);
}

}  // namespace plait
