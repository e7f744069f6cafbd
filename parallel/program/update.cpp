#include "parallel/program/update.h"

#include "parallel/optimizer/slots.h"
#include "parallel/program/offload.h"

namespace plait {
namespace {

// Ranks that share a key-value head store it at different places in different buckets, and under
// ZeRO even on different data ranks. They meet in a buffer laid out as the whole parameter is.
void write_overlap_sum(RoutineWriter& writer, const Buckets& buckets, int index,
                       const Region& shared, DType type) {
  Program& program = writer.program();
  const Tensor meeting =
      program.allocate(Allocation::Kind::scratch, type, shared.rows.size(), shared.columns.size());
  std::vector<kernel::Copy> copies;
  for (const Shard& shard : program.shards) {
    const Region common = intersect(shard.region, shared);
    if (shard.parameter != index || common.empty()) continue;
    copies.push_back(
        {shard.gradient.slice(common.within(shard.region)), meeting.slice(common.within(shared))});
  }

  writer.run(kernel::Zero{meeting});
  for (const kernel::Copy& copy : copies) writer.run(copy);
  writer.sum(tensor_axis, meeting);
  if (buckets.zero > 0) writer.sum(data_axis, meeting);
  for (const kernel::Copy& copy : copies) writer.run(kernel::Copy{copy.out, copy.x});
}

RoutineWriter::Pending start_weight_gather(RoutineWriter& writer, const Bucket& bucket) {
  if (bucket.zero == 0 || bucket.zero == 3) return {};
  return writer.start(bucket.group, bucket.gather_weights(bucket.weights));
}

// Lowers the choice bias of each expert that the whole batch chose more often than the mean, and
// raises the others' (Wang et al., 2024). Returns the buckets that it changes.
std::set<int> write_router_biases(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                                  float rate, const Tensor& squared_norm) {
  Program& program = writer.program();
  std::set<int> changed;
  for (Index row = 0; rate > 0 && row < std::ssize(graph.histograms); ++row) {
    const auto& [name, experts, balance] = graph.histograms[row];
    if (!balance || buckets.homes[balance->bias].bucket < 0 ||
        graph.parameters[balance->router].is_frozen()) {
      continue;
    }
    changed.insert(buckets.homes[balance->bias].bucket);
    const Tensor signs = program.allocate(Allocation::Kind::scratch, DType::f32, 1, experts);
    writer.run(
        kernel::CompareLoads{program.ports.bins.slice({{row, row + 1}, {0, experts}}), signs});
    for (const Shard& shard : program.shards) {
      if (shard.parameter != balance->bias) continue;
      writer.run(kernel::Descend{.rates = program.place_of({DType::f32, {rate, 1, 1}}),
                                 .squared_norm = squared_norm,
                                 .direction = signs.slice(shard.region),
                                 .weight = shard.weight});
    }
  }
  return changed;
}

}  // namespace

void write_shared_gradient_sums(RoutineWriter& writer, const Buckets& buckets, const Graph& graph) {
  for (const Bucket& bucket : buckets.list) {
    if (!bucket.is_trained()) continue;
    for (const int group : bucket.summed_in) writer.sum(group, bucket.own_part(bucket.gradients));
  }
  for (const ValueId id : buckets.values) {
    const ValueInfo& value = graph.values[id];
    const Range overlap = value.placement[tensor_axis].overlap();
    if (overlap.empty() || !value.needs_gradient) continue;
    write_overlap_sum(writer, buckets, value.index,
                      graph.parameters[value.index].region_of({.features = overlap}),
                      gradient_type(graph));
  }
}

void write_squared_norm(RoutineWriter& writer, const Tensor& total) {
  Tensor run;
  for (const Shard& shard : writer.program().shards) {
    if (!shard.primary || !shard.gradient) continue;
    const Tensor next = shard.gradient.reshaped(1, shard.gradient.size());
    if (next.buffer == run.buffer && next.address == run.address + run.bytes()) {
      run = run.reshaped(1, run.size() + next.size());
      continue;
    }
    if (run) writer.run(kernel::SquareSum{run, total});
    run = next;
  }
  if (run) writer.run(kernel::SquareSum{run, total});
}

void write_update(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                  const OptimizerSettings& settings, const Tensor& squared_norm) {
  std::vector<const Bucket*> updated;
  std::vector<Kernel> updates;
  for (const Bucket& bucket : buckets.list) {
    if (!bucket.is_trained() || bucket.uses_muon()) continue;
    updated.push_back(&bucket);
    updates.emplace_back(kernel::AdamW{
        .beta1 = settings.beta1,
        .beta2 = settings.beta2,
        .epsilon = static_cast<float>(settings.eps),
        .weight_decay = bucket.has_vectors() ? 0 : static_cast<float>(settings.weight_decay),
        .clip_norm = static_cast<float>(settings.clip_norm),
        .rates = writer.program().ports.rates,
        .squared_norm = squared_norm,
        .gradient = bucket.own_part(bucket.gradients),
        .weight = bucket.master,
        .first_moment = slot_in(bucket.slots, slot::first_moment),
        .second_moment = slot_in(bucket.slots, slot::second_moment),
        .rounded_weight = bucket.rounded_weights(),
        .gradient_step = writer.program().ports.gradient_step});
  }
  std::vector<RoutineWriter::Pending> gathers;
  write_elementwise(writer, updates, [&](std::size_t index) {
    gathers.push_back(start_weight_gather(writer, *updated[index]));
  });
  write_muon(writer, buckets, graph, settings, squared_norm);
  for (const Bucket& bucket : buckets.list) {
    if (bucket.uses_muon()) gathers.push_back(start_weight_gather(writer, bucket));
  }
  for (const int bucket :
       write_router_biases(writer, buckets, graph, settings.router_bias_rate, squared_norm)) {
    gathers.push_back(start_weight_gather(writer, buckets.list[bucket]));
  }
  for (const RoutineWriter::Pending& gather : gathers) writer.finish(gather);
}

void write_publish(RoutineWriter& writer, const Buckets& buckets) {
  for (const Bucket& bucket : buckets.list) writer.finish(start_weight_gather(writer, bucket));
}

}  // namespace plait
