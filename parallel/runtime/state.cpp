#include "parallel/runtime/state.h"

#include <algorithm>

namespace plait {
namespace {

constexpr Index band_elements = Index{1} << 20;

// Calls `visit` with bands of each shard's rows, counted from the shard's first, and their region.
void for_each_band(Executor& executor, StateKind kind,
                   const std::function<void(const Shard&, Range, const Region&)>& visit) {
  for (const Shard& shard : executor.program().shards) {
    const Tensor tensor = tensor_of(shard, kind);
    if (!tensor) continue;
    const Index height = std::max<Index>(1, band_elements / tensor.columns);
    for (Index row = 0; row < tensor.rows; row += height) {
      const Range rows = {row, std::min(tensor.rows, row + height)};
      visit(shard, rows, {rows.shifted(shard.region.rows.begin), shard.region.columns});
      executor.group(world_group).make_progress();
    }
  }
}

}  // namespace

Tensor tensor_of(const Shard& shard, StateKind kind) {
  if (kind == StateKind::weight) return shard.weight;
  if (kind == StateKind::gradient) return shard.gradient;
  return slot_in(shard.slots, kind);
}

void load_state(Executor& executor, StateKind kind, const ParameterReader& reader) {
  std::vector<float> values;
  for_each_band(executor, kind, [&](const Shard& shard, Range rows, const Region& region) {
    values.resize(region.size());
    reader(executor.program().parameters[shard.parameter], region, values);
    executor.write_floats(tensor_of(shard, kind).slice_rows(rows), values);
    if (kind == StateKind::weight && shard.rounded_weight) {
      executor.write_floats(shard.rounded_weight.slice_rows(rows), values);
    }
  });
  if (kind != StateKind::weight) return;
  executor.run(Routine::publish);
  executor.wait();
}

void visit_state(Executor& executor, StateKind kind, const StateVisitor& visit, Copies copies) {
  std::vector<float> values;
  for_each_band(executor, kind, [&](const Shard& shard, Range rows, const Region& region) {
    if (copies == Copies::primary && !shard.primary) return;
    values.resize(region.size());
    executor.read_floats(tensor_of(shard, kind).slice_rows(rows), values);
    visit(executor.program().parameters[shard.parameter], region, values);
  });
}

}  // namespace plait
