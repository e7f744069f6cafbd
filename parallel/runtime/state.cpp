#include "parallel/runtime/state.h"

#include <algorithm>
#include <bit>

#include "core/fresh_weights.h"
#include "core/quantize.h"
#include "core/random.h"
#include "parallel/optimizer/slots.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

// Null if the shard has no such state.
Tensor tensor_of(const Shard& shard, StateKind kind) {
  if (kind == StateKind::weight) return shard.weight;
  if (kind == StateKind::gradient) return shard.gradient;
  return slot_in(shard.slots, kind);
}

constexpr Index band_elements = Index{1} << 20;

// Calls `visit` with bands of each shard's rows, counted from the shard's first, and their region.
void for_each_band(Executor& executor, StateKind kind,
                   const std::function<void(const Shard&, Range, const Region&)>& visit) {
  for (const Shard& shard : executor.program().shards) {
    const Tensor tensor = tensor_of(shard, kind);
    if (!tensor) continue;
    const Index height = std::max<Index>(1, band_elements / shard.region.columns.size());
    for (Index row = 0; row < tensor.rows; row += height) {
      const Range rows = {row, std::min(tensor.rows, row + height)};
      visit(shard, rows, {rows.shifted(shard.region.rows.begin), shard.region.columns});
      executor.group(world_group).make_progress();
    }
  }
}

// Of the largest band in fp32.
Index band_bytes(const Program& program) {
  Index largest = 0;
  for (const Shard& shard : program.shards) {
    const Tensor& x = shard.weight;
    largest = std::max(largest, std::clamp(band_elements, x.columns, x.size()));
  }
  return largest * size_of(DType::f32);
}

// The exact mode's gradients are steps of a grid.
void read_state(Executor& executor, const Tensor& from, std::span<float> values) {
  if (from.type != DType::i64) return executor.read_floats(from, values);
  std::vector<std::int64_t> steps(values.size());
  float step = 0;
  executor.read(from, steps.data());
  executor.read(executor.program().ports.gradient_step, &step);
  std::ranges::transform(steps, values.begin(),
                         [=](std::int64_t x) { return static_cast<float>(x) * step; });
}

}  // namespace

void load_state(Executor& executor, StateKind kind, const ParameterReader& reader) {
  const auto launch = [&](const Kernel& kernel) {
    executor.device().prepare(kernel);
    executor.device().launch(kernel);
  };
  const auto* fresh = reader.target<FreshWeights>();
  std::vector<float> values;
  std::shared_ptr<void> staging;  // Offloaded weights are drawn and rounded on the device too.
  for_each_band(executor, kind, [&](const Shard& shard, Range rows, const Region& region) {
    const Parameter& parameter = executor.program().parameters[shard.parameter];
    const Tensor home = tensor_of(shard, kind).slice_rows(rows);
    if (parameter.is_quantized()) {
      return executor.write(home, &quantize_to_nf4(reader, parameter, region)[shard.first_word]);
    }
    const bool is_staged = kind == StateKind::weight && executor.program().is_offloaded(home);
    if (is_staged && !staging) staging = executor.device().allocate(band_bytes(executor.program()));
    const Tensor band =
        is_staged ? Tensor::at(staging.get(), home.type, home.rows, home.columns) : home;
    // No kernel writes fp16.
    if (fresh != nullptr && band.type != DType::f16) {
      launch(fresh->kernel_for(parameter, region, band));
    } else {
      values.resize(region.size());
      reader(parameter, region, values);
      executor.write_floats(band, values);
    }
    if (kind == StateKind::weight && shard.rounded_weight) {
      launch(kernel::Copy{band, shard.rounded_weight.slice_rows(rows)});
    }
    if (is_staged) executor.read(band, home.data());
  });
  if (kind != StateKind::weight) return;
  executor.run(Routine::publish);
  executor.wait();
}

void visit_state(Executor& executor, StateKind kind, const StateVisitor& visit, Copies copies) {
  std::vector<float> values;
  for_each_band(executor, kind, [&](const Shard& shard, Range rows, const Region& region) {
    const Parameter& parameter = executor.program().parameters[shard.parameter];
    if ((copies == Copies::primary && !shard.primary) || parameter.is_quantized()) return;
    values.resize(region.size());
    read_state(executor, tensor_of(shard, kind).slice_rows(rows), values);
    visit(parameter, region, values);
  });
}

// A sum of the elements' own hashes, which ranks can add in any order.
std::uint64_t hash_state(Executor& executor, Index updates) {
  std::uint64_t sum = 0;
  const auto add = [&](StateKind kind) {
    visit_state(
        executor, kind,
        [&](const Parameter& parameter, const Region& region, std::span<const float> values) {
          if (!parameter.storage.is_saved) return;
          const std::uint64_t key = site_key(site_key(0, kind.name), parameter.name);
          const float* value = values.data();
          for (Index row = region.rows.begin; row < region.rows.end; ++row) {
            for (Index column = region.columns.begin; column < region.columns.end; ++column) {
              sum += mix(key + row * parameter.columns + column,
                         std::bit_cast<std::uint32_t>(*value++));
            }
          }
        });
  };
  add(StateKind::weight);
  for (const StateKind kind : slot::all) add(kind);
  return mix(all_reduce(executor.group(world_group), sum, std::plus()), updates);
}

}  // namespace plait
