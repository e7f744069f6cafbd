// Top-k routing, and the sorting of tokens by expert. A warp takes each token, or each cell.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"
#include "kernels/routing_steps.h"

namespace plait::cuda::own {
namespace {

struct Warp {
  static constexpr int count = warp_size;
  PLAIT_DEVICE static int index() { return lane_index(); }
  PLAIT_DEVICE static std::uint64_t largest(std::uint64_t own) {
    return reduce_lanes(own, count, [](auto a, auto b) { return larger(a, b); });
  }
  PLAIT_DEVICE static float sum(float own) { return reduce_lanes(own, count, Add{}); }
  PLAIT_DEVICE static routing_steps::Votes vote(bool yes) {
    const std::uint32_t votes = ballot(yes);
    return {count_bits(votes & ((1U << index()) - 1)), count_bits(votes)};
  }
};

template <class Visit>
struct WarpForEach {
  Index count;
  Visit visit;

  PLAIT_DEVICE void operator()() const {
    if (const Index index = thread_in_grid() / warp_size; index < count) visit(index);
  }
};

// A warp calls visit(index) for each index below `count`.
template <class Visit>
void give_each_a_warp(Queue& queue, Index count, const Visit& visit) {
  constexpr int warps = 8;
  launch<warps * warp_size, 1>(queue, {divide_up(count, warps), warps * warp_size},
                               WarpForEach<Visit>{count, visit});
}

// Turns the cells' counts into their offsets. Each thread of one block takes a run of them.
void sum_up_counts(Queue& queue, const Tensor& offsets) {
  constexpr int threads = 256;
  auto* const cells = offsets.data<std::int32_t>();
  const Index count = offsets.columns - 1;
  launch<threads>(queue, {1, threads, threads * sizeof(int)}, [=] PLAIT_LAMBDA() {
    auto* by_thread = reinterpret_cast<int*>(shared_memory());
    const Range own = shard_of(count, threads, thread_index());
    int sum = 0;
    for (Index cell = own.begin; cell < own.end; ++cell) sum += cells[cell];
    by_thread[thread_index()] = sum;
    sync_block();
    int offset = 0;
    for (int earlier = 0; earlier < thread_index(); ++earlier) offset += by_thread[earlier];
    for (Index cell = own.begin; cell < own.end; ++cell) {
      const int rows = cells[cell];
      cells[cell] = offset;
      offset += rows;
    }
    if (thread_index() == threads - 1) cells[count] = offset;
  });
}

}  // namespace

void run(Queue& queue, const kernel::ChooseExperts& k) {
  give_each_a_warp(queue, k.gates.rows,
                   [=] PLAIT_LAMBDA(Index token) { routing_steps::choose<Warp>(k, token); });
}

void run(Queue& queue, const kernel::ChooseExpertsBackward& k) {
  give_each_a_warp(queue, k.gate_gradient.rows, [=] PLAIT_LAMBDA(Index token) {
    routing_steps::choose_backward<Warp>(k, token);
  });
}

void run(Queue& queue, const kernel::CompareLoads& k) {
  give_each_a_warp(queue, 1, [=] PLAIT_LAMBDA(Index) { routing_steps::compare_loads<Warp>(k); });
}

void run(Queue& queue, const kernel::RouteTokens& k) {
  const Index cells = k.routing.offsets.columns - 1;
  give_each_a_warp(queue, cells,
                   [=] PLAIT_LAMBDA(Index cell) { routing_steps::count_cell<Warp>(k, cell); });
  sum_up_counts(queue, k.routing.offsets);
  give_each_a_warp(queue, cells,
                   [=] PLAIT_LAMBDA(Index cell) { routing_steps::fill_cell<Warp>(k, cell); });
  give_each_a_warp(queue, k.gates.rows,
                   [=] PLAIT_LAMBDA(Index token) { routing_steps::find_rows<Warp>(k, token); });
}

}  // namespace plait::cuda::own
