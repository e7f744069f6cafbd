#pragma once

// What the operations on values that are made of heads have in common.

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {

// Refuses a value that is not laid out as the output of a QkvProjection with these heads.
void require_qkv(Value qkv, const Heads& heads);

// How many heads x has, if each is made of runs of these sizes. Refuses any other x.
int count_heads(Value x, const std::vector<Index>& sizes);

// Tensor ranks split all the values by heads if any of the inputs arrives so. Otherwise each works
// on all heads.
Signature place_by_heads(const HeadShapes& shapes, const std::vector<Placement>& given);

// `concat`, placed by heads.
Value concat_heads(const std::vector<Value>& parts, HeadShapes shapes);

// Those of `count` heads that this tensor rank has, in a node that is placed by heads.
Range tensor_rank_heads(const Emitter& emitter, int count);

// The part of those heads that a context rank has between the all-to-alls around attention.
Range context_rank_heads(const Emitter& emitter, int count, int context_rank);

// Where the queries, the keys and the values lie in this tensor rank's part of the first input.
Extents local_qkv(const Emitter& emitter, const Heads& heads);

}  // namespace plait
