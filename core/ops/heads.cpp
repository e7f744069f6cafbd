#include "core/ops/heads.h"

#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>

namespace plait {

void require_qkv(Value qkv, const Heads& heads) {
  Tracer::of(qkv).require(
      are_valid(heads) && qkv.features() == total_size(split_by_heads(heads, 1)[0]),
      "its input must come from a QkvProjection with the same heads");
}

int count_heads(Value x, const std::vector<Index>& sizes) {
  const Tracer& tracer = Tracer::of(x);
  tracer.require_activation(x);
  const auto fits = [&](Index size) { return size > 0 && size <= x.features(); };
  const Index size = std::ranges::all_of(sizes, fits) ? std::reduce(sizes.begin(), sizes.end()) : 0;
  tracer.require(size > 0 && x.features() % size == 0,
                 fmt::format("its input's {} features are no whole number of heads made of {}",
                             x.features(), sizes));
  return static_cast<int>(x.features() / size);
}

Signature place_by_heads(const HeadShapes& shapes, const std::vector<Placement>& given) {
  for (std::size_t input = 0; input < given.size(); ++input) {
    const int ranks = static_cast<int>(given[input].extents.size());
    if (ranks == 0 || ranks > shapes.heads) continue;
    const auto split = [&](const HeadColumns& columns) {
      return Placement::columns(split_by_heads(columns, shapes.heads, ranks));
    };
    if (given[input] != split(shapes.inputs[input])) continue;
    Signature signature = {.outputs = {split(shapes.output)}};
    for (const HeadColumns& columns : shapes.inputs) signature.inputs.push_back(split(columns));
    return signature;
  }
  return {std::vector(given.size(), Placement::replicated()), {Placement::replicated()}};
}

Range tensor_rank_heads(const Emitter& emitter, int count) {
  const bool split = emitter.input_placement(0).is(Placement::Kind::columns);
  return split ? shard_of(count, emitter.ranks(), emitter.rank()) : Range{0, count};
}

Range context_rank_heads(const Emitter& emitter, int count, int context_rank) {
  const Range all = tensor_rank_heads(emitter, count);
  return Leaves{emitter.node().context_grain}
      .shard_of(all.size(), emitter.ranks(context_axis), context_rank)
      .shifted(all.begin);
}

Extents local_qkv(const Emitter& emitter, const Heads& heads) {
  const Range own = tensor_rank_heads(emitter, heads.queries);
  return columns_of(qkv_columns(heads), own, own);
}

}  // namespace plait
