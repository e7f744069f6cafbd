#include "parallel/program/buckets.h"

#include <map>
#include <set>

#include "core/device.h"
#include "parallel/optimizer/slots.h"

namespace plait {
namespace {

// In elements: keeps each parameter and each shard aligned in bf16 too.
constexpr Index alignment = Device::alignment / 2;

Storage storage_under(const std::optional<OptimizerSettings>& optimizer,
                      const Parameter& parameter) {
  using enum Storage::Update;
  Storage storage = parameter.storage;
  if (!optimizer) storage.update = none;
  if (storage.update == gradient) storage.update = uses_muon(*optimizer, parameter) ? muon : adamw;
  return storage;
}

// The stages that use each parameter that concerns a pipeline rank: those that it holds, and those
// that several stages share.
std::map<ValueId, std::set<int>> stages_by_parameter(const Graph& graph, const MeshRank& here) {
  std::map<ValueId, std::set<int>> stages = graph.shared_parameters;
  for (int stage = here.index(pipeline_axis); stage < std::ssize(graph.stages);
       stage += here.size(pipeline_axis)) {
    for (const ValueId id : graph.stages[stage].parameters) stages[id].insert(stage);
  }
  return stages;
}

// Appends a rank's part of a parameter, split where the tensor rank before stops sharing it.
void append_pieces(Bucket& bucket, const Graph& graph, const ValueInfo& value, const MeshRank& here,
                   bool first_pipeline_holder) {
  const Parameter& parameter = graph.parameters[value.index];
  const auto append = [&](const Region& region, bool copy) {
    if (region.empty()) return;
    const Index width =
        Tensor::row_size(parameter.storage.format.value_or(DType::f32), region.columns.size());
    bucket.pieces.push_back(
        {value.index, region, bucket.size, width, copy, !copy && first_pipeline_holder});
    bucket.size = bucket.pieces.back().elements().end;
  };
  const int rank = here.index(tensor_axis);
  const std::vector<Region> mine = regions_of(graph, value, here);
  const std::vector<Region> before =
      rank == 0 ? std::vector<Region>(mine.size())
                : regions_of(graph, value, here.moved(tensor_axis, rank - 1));
  for (std::size_t run = 0; run < mine.size(); ++run) {
    const Region shared = intersect(mine[run], before[run]);
    Region rest = mine[run];
    if (!shared.empty() && parameter.is_vector()) rest.columns.begin = shared.columns.end;
    if (!shared.empty() && !parameter.is_vector()) rest.rows.begin = shared.rows.end;
    append(shared, /*copy=*/true);
    append(rest, /*copy=*/false);
  }
  bucket.size = round_up(bucket.size, alignment);
}

Range parameters_within(Range shard, const Bucket& bucket, const Buckets& buckets) {
  Range within = {shard.begin, shard.begin};
  for (const Piece& piece : bucket.pieces) {
    const Range elements = buckets.homes[piece.parameter].elements;
    if (intersect(elements, shard) != elements) continue;
    within = {within.empty() ? elements.begin : within.begin, elements.end};
  }
  return within;
}

void allocate(Program& program, Bucket& bucket, DType precision, DType of_gradients,
              const std::optional<OptimizerSettings>& optimizer) {
  using Kind = Allocation::Kind;
  const Index own = bucket.own.size();
  const DType type = bucket.storage.format.value_or(precision);
  bucket.weights = program.allocate(Kind::weights, type == DType::nf4 ? DType::i32 : type, 1,
                                    bucket.zero < 3 ? bucket.size : own);
  const Kind of_state = optimizer && optimizer->offload ? Kind::offloaded : Kind::optimizer;
  const bool weights_are_rounded = precision != DType::f32 && !bucket.storage.format;
  bucket.master = optimizer && weights_are_rounded && bucket.storage.is_saved
                      ? program.allocate(of_state, DType::f32, 1, own)
                      : bucket.own_part(bucket.weights);
  if (!bucket.is_trained()) return;
  bucket.gradients =
      program.allocate(Kind::gradients, of_gradients, 1, bucket.zero < 2 ? bucket.size : own);
  for (const StateKind kind : slots_of(bucket.uses_muon())) {
    bucket.slots.push_back({kind, program.allocate(of_state, DType::f32, 1, own)});
  }
}

// A flat run of a piece is a rest of a row, whole rows, and a start of a row: up to three shards.
void append_shards(Program& program, const Bucket& bucket, const Piece& piece, bool primary) {
  const Index width = piece.width;
  const bool is_quantized = bucket.storage.format == DType::nf4;
  for (Range left = intersect(piece.elements(), bucket.own); !left.empty();) {
    const Index row = (left.begin - piece.offset) / width;
    const Index column = (left.begin - piece.offset) % width;
    const Index rows = column == 0 ? std::max<Index>(1, left.size() / width) : 1;
    const Index columns = std::min(width - column, left.size());
    const Range elements = {left.begin, left.begin + rows * columns};
    const auto view = [&](const Tensor& flat) {
      if (!flat) return flat;
      const Tensor run = bucket.own_part(flat).slice_columns(elements.shifted(-bucket.own.begin));
      return run.reshaped(rows, columns);
    };
    program.shards.push_back({.parameter = piece.parameter,
                              .region = {Range{row, row + rows}.shifted(piece.region.rows.begin),
                                         is_quantized ? piece.region.columns
                                                      : Range{column, column + columns}.shifted(
                                                            piece.region.columns.begin)},
                              .first_word = is_quantized ? column : 0,
                              .primary = primary && piece.primary,
                              .weight = view(bucket.master),
                              .rounded_weight = view(bucket.rounded_weights()),
                              .gradient = view(bucket.gradients),
                              .slots = bucket.slots});
    for (Slot& slot : program.shards.back().slots) slot.tensor = view(slot.tensor);
    left.begin = elements.end;
  }
}

// Every rank adds the same groups in the same order, with itself alone where it is no holder.
int tied_group(Program& program, std::map<std::set<int>, int>& known,
               const std::set<int>& holders) {
  const auto [group, is_new] = known.emplace(holders, program.groups.size());
  if (is_new) {
    const MeshRank& here = program.here;
    const bool holds = holders.contains(here.index(pipeline_axis));
    program.groups.push_back({"tied",
                              holds ? here.moved(pipeline_axis, *holders.begin()).rank : here.rank,
                              holds ? static_cast<int>(holders.size()) : 1});
  }
  return group->second;
}

}  // namespace

Transfer Bucket::gather(const Tensor& flat, const Tensor& whole) const {
  return {Transfer::Kind::all_gather, own_part(flat), by_replica(whole)};
}

Transfer Bucket::gather_weights(const Tensor& whole) const {
  Transfer transfer = gather(weights, whole);
  transfer.read_in_place = own_parameters.shifted(-own.begin);
  return transfer;
}

Transfer Bucket::reduce(const Tensor& whole) const {
  if (own.size() == size) return {Transfer::Kind::all_reduce, whole, whole};
  return {Transfer::Kind::reduce_scatter, by_replica(whole), own_part(whole)};
}

Buckets make_buckets(Program& program, const Graph& graph, int zero, DType precision,
                     const std::optional<OptimizerSettings>& optimizer) {
  const MeshRank& here = program.here;
  Buckets buckets{.homes = std::vector<Buckets::Home>(graph.parameters.size()),
                  .zero = here.replicas() > 1 ? zero : 0};
  std::map<std::set<int>, int> tied_groups;
  std::map<BucketKind, int> by_kind;

  for (const auto& [id, stages] : stages_by_parameter(graph, here)) {
    const ValueInfo& value = graph.values[id];
    const Parameter& parameter = graph.parameters[value.index];
    std::set<int> holders;
    for (const int stage : stages) holders.insert(stage % here.size(pipeline_axis));

    BucketKind like{
        .storage = storage_under(optimizer, parameter),
        .unit = parameter.is_vector() ? BucketKind::vectors : value.unit,
        .stages = stages,
        .is_split = !value.placement[tensor_axis].extents.empty() && here.size(tensor_axis) > 1,
        .group = value.is_expert_parallel() ? expert_replicas_group : data_axis};
    for (const Axis axis : all_axes) {
      if (value.partial_gradient[axis]) like.summed_in.push_back(axis);
    }
    if (like.is_trained() && holders.size() > 1) {
      like.summed_in.push_back(tied_group(program, tied_groups, holders));
    }
    if (!holders.contains(here.index(pipeline_axis))) continue;

    const auto [found, is_new] = by_kind.emplace(like, buckets.list.size());
    if (is_new) buckets.list.push_back({like});
    buckets.values.push_back(id);
    Bucket& bucket = buckets.list[found->second];
    const Index offset = bucket.size;
    append_pieces(bucket, graph, value, here, *holders.begin() == here.index(pipeline_axis));
    buckets.homes[value.index] = {found->second, {offset, bucket.size}};
  }

  for (Bucket& bucket : buckets.list) {
    const int replicas = program.groups[bucket.group].size;
    bucket.replica = here.replica() / (here.replicas() / replicas);
    bucket.zero = replicas > 1 ? zero : 0;
    const bool sharded = bucket.zero > 0;
    if (sharded) bucket.size = round_up(bucket.size, alignment * replicas);
    bucket.own = sharded ? shard_of(bucket.size, replicas, bucket.replica) : Range{0, bucket.size};
    bucket.own_parameters = parameters_within(bucket.own, bucket, buckets);
    allocate(program, bucket, precision, gradient_type(graph), optimizer);
    for (const Piece& piece : bucket.pieces) {
      append_shards(program, bucket, piece, sharded || bucket.replica == 0);
    }
  }
  return buckets;
}

}  // namespace plait
