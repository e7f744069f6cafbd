// mbarriers, clusters and TMA, after the PTX manual. A copy lands only once a thread waits for its
// barrier, and could not go on without it.

#include "tests/cuda/emulator/tma.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/cuda/emulator/machine.h"

namespace plait::cuda {
namespace emulator {
namespace {

constexpr int unit_bytes = 16;
constexpr int line_bytes = 2 * box_side;
constexpr int box_bytes = box_side * line_bytes;

Index offset_of(const void* address) {
  return static_cast<const std::byte*>(address) - Machine::current().block().shared;
}

// The barrier of `block` that has the place which `barrier` has in this one.
Mbarrier& state_of(Barrier* barrier, Block& block = Machine::current().block()) {
  if (block.unfinished_threads == 0) fault("a block of the cluster has already ended");
  const auto found = block.mbarriers.find(offset_of(barrier));
  if (found == block.mbarriers.end()) fault("an mbarrier is used before it is initialised");
  return found->second;
}

void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.missing_arrivals > 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
}

void arrive_at(Mbarrier& barrier, int expected_bytes) {
  if (barrier.missing_arrivals-- == 0) fault("an mbarrier's phase got too many arrivals");
  barrier.missing_bytes += expected_bytes;
  end_phase_if_complete(barrier);
  // Whoever waits for this may now run, before this warp does anything more. But a thread that
  // starts copies gets as far ahead as it can.
  if (expected_bytes == 0) Machine::current().pause();
}

// `fill` is given the place in `block` that `to` is in this one.
void start_copy(Block& block, std::byte* to, int bytes, Barrier* barrier,
                const std::function<void(std::byte*)>& fill) {
  Mbarrier& state = state_of(barrier, block);
  if (!state.known_to_tma) fault("TMA signals an mbarrier that was not fenced");
  std::byte* there = block.shared + offset_of(to);
  std::memset(there, 0xff, bytes);
  state.copies.push_back({there, bytes, [=] { fill(there); }});
}

void copy_box(std::byte* to, const BoxedTensor& tensor, const BoxOrigin& origin, bool swizzles) {
  std::memset(to, 0, box_bytes);
  const auto within = [&](int dimension, Index index) {
    return 0 <= index && index < tensor.sizes[dimension];
  };
  if (!within(2, origin.inner_batch) || !within(3, origin.outer_batch)) return;
  const auto* matrix = static_cast<const std::uint16_t*>(tensor.data) +
                       origin.inner_batch * tensor.strides[1] +
                       origin.outer_batch * tensor.strides[2];
  for (int line = 0; line < box_side && within(1, origin.row + line); ++line) {
    for (int unit = 0; unit < 8 && within(0, origin.column + 8 * unit); ++unit) {
      const Index column = origin.column + 8 * unit;
      std::memcpy(to + line * line_bytes + (swizzles ? unit ^ line % 8 : unit) * unit_bytes,
                  matrix + (origin.row + line) * tensor.strides[0] + column,
                  2 * std::min<Index>(8, tensor.sizes[0] - column));
    }
  }
}

void start_box(std::span<Block> blocks, std::byte* to, const TensorMap& map, BoxOrigin origin,
               Barrier* barrier) {
  Machine& machine = Machine::current();
  machine.check_shared(to, box_bytes, 1024);
  if (reinterpret_cast<std::uintptr_t>(&map) % 64 != 0) fault("a tensor map is not aligned");
  if (origin.column % 8 != 0) fault("a box does not start at a multiple of 16 bytes");
  if (origin.column < 0 || origin.row < 0) fault("a box starts before its tensor");
  if (machine.boxes++ == 0 && machine.planted == Planted::lost_box) return;
  BoxedTensor tensor;
  std::memcpy(static_cast<void*>(&tensor), &map, sizeof tensor);
  const bool swizzles = machine.planted != Planted::no_swizzle;
  for (Block& block : blocks) {
    start_copy(block, to, box_bytes, barrier,
               [=](std::byte* there) { copy_box(there, tensor, origin, swizzles); });
  }
}

}  // namespace

std::optional<TensorMap> encode(const BoxedTensor& tensor) {
  const auto is_size = [](Index size) { return 0 < size && size <= Index{1} << 32; };
  const auto is_stride = [](Index n) { return 0 < n && n % 8 == 0 && 2 * n < Index{1} << 40; };
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % unit_bytes != 0 ||
      !std::ranges::all_of(tensor.sizes, is_size) ||
      !std::ranges::all_of(tensor.strides, is_stride)) {
    return std::nullopt;
  }
  static_assert(sizeof tensor <= sizeof(TensorMap));
  TensorMap map = {};
  std::memcpy(&map, &tensor, sizeof tensor);
  return map;
}

void require_landed(const std::byte* first, Index bytes) {
  for (const auto& [offset, barrier] : Machine::current().block().mbarriers) {
    for (const BulkCopy& copy : barrier.copies) {
      if (copy.to < first + bytes && first < copy.to + copy.bytes) {
        fault("wgmma reads what TMA is still writing");
      }
    }
  }
}

}  // namespace emulator

using namespace emulator;

void sync_warpgroup() {
  Machine& machine = Machine::current();
  if (machine.planted == Planted::no_warpgroup_sync) return;
  machine.wait_at(machine.block().named_barriers[1 + machine.thread() / warpgroup_size],
                  warpgroup_size);
}

void sync_cluster() {
  Machine& machine = Machine::current();
  machine.planted == Planted::no_cluster_sync ? sync_block() : machine.wait_for_cluster();
}

void init_barrier(Barrier* barrier, int arrivals) {
  Machine& machine = Machine::current();
  machine.check_shared(barrier, sizeof *barrier, sizeof *barrier);
  Mbarrier& state = machine.block().mbarriers[offset_of(barrier)] = {arrivals, arrivals};
  machine.in_flight().unfenced_barriers.push_back(&state);
}

void arrive(Barrier* barrier) { arrive_at(state_of(barrier), 0); }
void arrive_expecting(Barrier* barrier, int bytes) { arrive_at(state_of(barrier), bytes); }

void arrive_in_block(Barrier* barrier, int block) {
  const std::span<Block> cluster = Machine::current().cluster();
  if (block < 0 || block >= std::ssize(cluster)) fault("the cluster has no such block");
  arrive_at(state_of(barrier, cluster[block]), 0);
}

bool await_phase(Barrier* barrier, std::uint32_t parity) {
  Machine& machine = Machine::current();
  if (machine.planted ==
      (machine.is_alone_in_warp() ? Planted::no_wait_until_empty : Planted::no_wait_until_full)) {
    return true;
  }
  return machine.wait_until([&state = state_of(barrier), parity] {
    if (state.parity != parity || state.missing_arrivals > 0) return state.parity != parity;
    for (const BulkCopy& copy : std::exchange(state.copies, {})) {
      copy.land();
      state.missing_bytes -= copy.bytes;
    }
    end_phase_if_complete(state);
    return state.parity != parity;
  });
}

void stop_thread() { Machine::current().stop_thread(); }
void trap() { fault("a kernel trapped"); }

void load_box(std::byte* to, const TensorMap& map, BoxOrigin origin, Barrier* barrier) {
  start_box({&Machine::current().block(), 1}, to, map, origin, barrier);
}

void multicast_box(std::byte* to, const TensorMap& map, BoxOrigin origin, Barrier* barrier) {
  if (Machine::current().cluster().size() != 2) fault("a multicast needs a cluster of two");
  start_box(Machine::current().cluster(), to, map, origin, barrier);
}

void load_bytes(std::byte* to, const void* from, int bytes, Barrier* barrier) {
  Machine::current().check_shared(to, bytes, unit_bytes);
  if ((reinterpret_cast<std::uintptr_t>(from) | bytes) % unit_bytes != 0) {
    fault("an address is not aligned");
  }
  start_copy(Machine::current().block(), to, bytes, barrier,
             [=](std::byte* there) { std::memcpy(there, from, bytes); });
}

void store_for_wgmma(std::byte* to, const Words& words) {
  Machine::current().check_shared(to, sizeof words, sizeof words);
  Machine::current().in_flight().unfenced_stores.push_back({to, words});
}

void fence_async_proxy() {
  Machine& machine = Machine::current();
  InFlight& work = machine.in_flight();
  if (machine.planted != Planted::no_proxy_fence) {
    for (const auto& [to, words] : std::exchange(work.unfenced_stores, {})) {
      std::memcpy(to, &words, sizeof words);
    }
  }
  if (machine.planted != Planted::no_barrier_fence) {
    for (Mbarrier* barrier : std::exchange(work.unfenced_barriers, {}))
      barrier->known_to_tma = true;
  }
}

}  // namespace plait::cuda
