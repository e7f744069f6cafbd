// A mixture of experts: top-k routing, and the dispatch of tokens to their experts.

#include <cstring>
#include <numeric>

#include "kernels/cpu/moves.h"
#include "kernels/routing_steps.h"

namespace plait::cpu {
namespace {

using routing_steps::OneLane;

// Calls step(index) for each index below `count`. Each takes about so many cycles.
template <class Step>
void for_each(const Team& team, Index count, Index cycles, const Step& step) {
  team.run(team.workers_for(count * cycles), [&](const Worker& worker) {
    const Range own = worker.share(count);
    for (Index index = own.begin; index < own.end; ++index) step(index);
  });
}

}  // namespace

void move(const kernel::ChooseExperts& k, const Team& team) {
  for_each(team, k.gates.rows, k.count * k.gates.columns,
           [&](Index token) { routing_steps::choose<OneLane>(k, token); });
}

void move(const kernel::ChooseExpertsBackward& k, const Team& team) {
  for_each(team, k.gate_gradient.rows, 2 * k.gate_gradient.columns,
           [&](Index token) { routing_steps::choose_backward<OneLane>(k, token); });
}

void move(const kernel::CompareLoads& k, const Team& /*team*/) {
  routing_steps::compare_loads<OneLane>(k);
}

void move(const kernel::RouteTokens& k, const Team& team) {
  const Index cells = k.routing.offsets.columns - 1;
  const Index cycles = k.gates.size() / cells;
  for_each(team, cells, cycles, [&](Index cell) { routing_steps::count_cell<OneLane>(k, cell); });
  auto* offsets = k.routing.offsets.data<std::int32_t>();
  offsets[cells] = 0;
  std::exclusive_scan(offsets, offsets + cells + 1, offsets, 0);
  for_each(team, cells, 2 * cycles,
           [&](Index cell) { routing_steps::fill_cell<OneLane>(k, cell); });
  for_each(team, k.gates.rows, 2 * k.gates.columns,
           [&](Index token) { routing_steps::find_rows<OneLane>(k, token); });
}

void move(const kernel::GatherRouted& k, const Team& team) {
  for_each(team, k.routing.filled(k.out.rows), k.out.columns / 2, [&](Index row) {
    const Tensor to = k.out.slice_row(row);
    const Index token = k.routing.token_of(row);
    std::memcpy(to.data(), k.x.slice_row(token).data(), to.bytes());
  });
}

}  // namespace plait::cpu
