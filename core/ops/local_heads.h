#pragma once

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

// What the operations on a QkvProjection's output have in common.

namespace plait {

inline void require_qkv(Value qkv, const Heads& heads) {
  Tracer::of(qkv).require(
      heads.key_values > 0 && heads.queries % heads.key_values == 0 &&
          qkv.features() == Index{heads.queries + 2 * heads.key_values} * heads.size,
      "its input must come from a QkvProjection with the same heads");
}

// `given` if it is split in whole heads, and otherwise replicated.
inline Placement with_whole_heads(const Placement& given, const Heads& heads) {
  const int ranks = static_cast<int>(given.extents.size());
  const bool by_heads = given.is(Placement::Kind::columns) && ranks <= heads.queries &&
                        given.extents == split_by_heads(heads, ranks);
  return by_heads ? given : Placement::replicated();
}

// This tensor rank's heads of the node's first input, each attending to its own whole sample.
inline kernel::HeadLayout local_heads(const Emitter& emitter, const Heads& heads) {
  const bool split = emitter.input_placement(0).is(Placement::Kind::columns);
  const Range mine =
      split ? deal(heads.queries, emitter.ranks(), emitter.rank()) : Range{0, heads.queries};
  return {.samples = emitter.spec().samples,
          .queries = emitter.spec().sequence,
          .keys = emitter.spec().sequence,
          .heads = static_cast<int>(mine.size()),
          .head_size = heads.size,
          .first_head = static_cast<int>(mine.begin),
          .group = heads.queries / heads.key_values};
}

}  // namespace plait
