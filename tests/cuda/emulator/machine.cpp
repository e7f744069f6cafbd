#include "tests/cuda/emulator/machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

#include <boost/context/fiber.hpp>

namespace plait::cuda::emulator {
namespace {

namespace context = boost::context;

// Like a GPU's special registers: the primitives take no argument that says where they run.
thread_local Machine* current_machine = nullptr;

constexpr std::size_t stack_bytes = 64 << 10;
constexpr std::align_val_t shared_alignment{1024};

std::vector<Index> shuffled(Index count, std::mt19937_64& random) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  return order;
}

void require_ended(const InFlight& work) {
  if (!work.copies.empty()) fault("a thread ended without waiting for its copies");
  if (!work.sums.empty()) fault("a thread ended without waiting for its wgmma");
  if (!work.unfenced_stores.empty()) fault("a thread never fenced its stores for wgmma");
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "The emulated GPU faulted: %s\n", what);
  std::abort();
}

// A fiber serves the same thread of every cluster, until there is no body.
struct Machine::Thread {
  context::fiber other_side;  // The thread while the scheduler runs, and the other way round.
  State state = State::finished;
  Instruction instruction = nullptr;  // These two are for a meeting.
  void* operands = nullptr;
  const std::function<bool()>* condition = nullptr;  // These two are for a wait.
  bool may_time_out = false;
  InFlight in_flight;

  bool can_run() const {
    return state == State::ready || (state == State::waiting && (*condition)());
  }
  void switch_sides() { other_side = std::move(other_side).resume(); }
};

Machine::Machine(std::uint64_t seed) : random_(seed) {}

Machine::~Machine() {
  body_ = nullptr;
  for (const auto& thread : threads_) thread->switch_sides();
}

Machine& Machine::current() { return *current_machine; }

std::unique_ptr<Machine::Thread> Machine::new_thread() {
  auto made = std::make_unique<Thread>();
  const auto serve = [this, thread = made.get()](context::fiber&& scheduler) {
    thread->other_side = std::move(scheduler);
    while (body_ != nullptr) {
      (*body_)();
      require_ended(thread->in_flight);
      thread->in_flight.groups.clear();
      thread->in_flight.unfenced_barriers.clear();
      thread->in_flight.may_start_wgmma = false;
      yield(State::finished);
    }
    return std::move(thread->other_side);
  };
  made->other_side = {std::allocator_arg, context::fixedsize_stack(stack_bytes), serve};
  return made;
}

void Machine::run(const Grid& grid, const std::function<void()>& body, int cluster_blocks) {
  if (grid.threads < 1 || grid.threads > 1024 || grid.threads % warp_size != 0) {
    fault("a block must be 1 to 32 whole warps");
  }
  if (grid.blocks % cluster_blocks != 0) fault("a grid must be whole clusters");
  while (std::ssize(threads_) < grid.threads * cluster_blocks) threads_.push_back(new_thread());
  current_machine = this;
  grid_ = grid;
  body_ = &body;
  boxes = 0;
  cluster_.assign(cluster_blocks, {});
  // Of the exact size, so that AddressSanitizer sees an overrun.
  for (Block& block : cluster_) {
    block.shared = static_cast<std::byte*>(::operator new(grid.shared_bytes, shared_alignment));
  }
  for (const Index cluster : shuffled(grid.blocks / cluster_blocks, random_)) {
    run_cluster(cluster * cluster_blocks);
  }
  for (const Block& block : cluster_) ::operator delete(block.shared, shared_alignment);
}

void Machine::run(const void* entry, const Grid& grid, const void* body) {
  const HostEntry& code = *static_cast<const HostEntry*>(entry);
  if (grid.threads > code.most_threads) fault("a block exceeds its kernel's launch bounds");
  run(grid, [&] { code.run_thread(body); }, code.cluster_blocks);
}

void Machine::run_cluster(Index first_block) {
  for (Block& block : cluster_) {
    block = {first_block++, block.shared, grid_.threads};
    std::memset(block.shared, 0xff, grid_.shared_bytes);
  }
  of_cluster_ = {};
  gave_up_ = false;
  const std::span threads = std::span(threads_).first(grid_.threads * cluster_.size());
  for (const auto& thread : threads) thread->state = State::ready;
  for (unfinished_ = std::ssize(threads); unfinished_ > 0;) {
    // One block may get far ahead of the other.
    const auto can_go_on = [&](Index block) {
      const int warps = grid_.threads / warp_size;
      return std::ranges::count_if(shuffled(warps, random_),
                                   [&](Index w) { return run_warp(block * warps + w); }) > 0;
    };
    if (std::ranges::none_of(shuffled(std::ssize(cluster_), random_), can_go_on))
      resolve_deadlock();
  }
  // To end a fiber in the middle of a kernel would throw through it, which AddressSanitizer cannot
  // follow. So they are kept for good.
  static auto& abandoned = *new std::vector<std::unique_ptr<Thread>>;
  for (auto& thread : threads) {
    if (thread->state == State::stopped) abandoned.push_back(std::exchange(thread, new_thread()));
  }
}

// False if none of its lanes could run.
bool Machine::run_warp(int warp) {
  const std::span lanes = std::span(threads_).subspan(warp * warp_size, warp_size);
  for (bool ran = false;;) {
    const auto order = static_cast<int>(random_() % warp_size);
    for (int turn = 0; turn < warp_size; ++turn) {
      running_ = warp * warp_size + (turn ^ order);
      if (!threads_[running_]->can_run()) continue;
      threads_[running_]->switch_sides();
      ran = true;
    }
    if (!std::ranges::all_of(lanes, [](auto& lane) { return lane->state == State::at_meeting; })) {
      return ran;
    }
    Operands operands;
    for (int lane = 0; lane < warp_size; ++lane) {
      if (lanes[lane]->instruction != lanes[0]->instruction) {
        fault("a warp's lanes reached different instructions");
      }
      operands[lane] = lanes[lane]->operands;
      lanes[lane]->state = State::ready;
    }
    lanes[0]->instruction(operands);
  }
}

// Waits that have a time limit reach it.
void Machine::resolve_deadlock() {
  bool has_meeting = false, timed_out = false;
  for (const auto& thread : threads_) {
    has_meeting |= thread->state == State::at_meeting;
    if (thread->state != State::waiting || !thread->may_time_out) continue;
    thread->state = State::ready;
    timed_out = true;
  }
  if (timed_out) return;
  fault(has_meeting ? "a warp's lanes reached different instructions"
                    : "only some warps reached a barrier");
}

void Machine::yield(State state) {
  Thread& thread = *threads_[running_];
  thread.state = state;
  if (state == State::finished || state == State::stopped) {
    --unfinished_;
    const auto is_busy = [](const auto& entry) { return !entry.second.copies.empty(); };
    if (--block().unfinished_threads == 0 && !gave_up_ &&
        std::ranges::any_of(block().mbarriers, is_busy)) {
      fault("a block ended while TMA was writing to it");
    }
  }
  thread.switch_sides();
}

InFlight& Machine::in_flight() { return threads_[running_]->in_flight; }

bool Machine::is_alone_in_warp() const { return threads_[running_ ^ 1]->state == State::finished; }

void Machine::check_shared(const void* address, Index bytes, Index alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    fault("an address is not aligned");
  }
  const Index offset = static_cast<const std::byte*>(address) - block().shared;
  if (offset < 0 || offset + bytes > grid_.shared_bytes) {
    fault("an address is outside shared memory");
  }
}

void Machine::meet(Instruction instruction, void* operands) {
  threads_[running_]->instruction = instruction;
  threads_[running_]->operands = operands;
  yield(State::at_meeting);
}

void Machine::wait_at(Rendezvous& place, int threads) {
  const Index releases = place.releases;
  if (++place.arrived == threads) place = {0, releases + 1};
  const std::function<bool()> released = [&place, releases] { return place.releases > releases; };
  threads_[running_]->condition = &released;
  threads_[running_]->may_time_out = false;
  yield(State::waiting);
}

bool Machine::wait_until(const std::function<bool()>& condition) {
  if (condition()) return true;
  threads_[running_]->condition = &condition;
  threads_[running_]->may_time_out = true;
  yield(State::waiting);
  return condition();
}

void Machine::pause() { yield(State::ready); }

void Machine::stop_thread() {
  gave_up_ = true;
  yield(State::stopped);
  fault("a thread ran on after it had stopped");
}

}  // namespace plait::cuda::emulator
