#pragma once

// What the operations that attend to a KV cache take from attention's own.

#include <memory>
#include <string>

#include "core/graph/emitter.h"

namespace plait {

// This rank's queries, keys and values, each with its heads side by side.
struct Qkv {
  Tensor q, k, v;
};

// `site` names its dropout masks and its KV cache. Nodes with one site share that cache.
std::shared_ptr<const Op> attention_op(std::string site, const Attention& attention);

// Appends each token's row of x to a new cache, and returns that: [samples * capacity, columns].
Tensor through_cache(Emitter& emitter, const Tensor& x);

// The results of the heads `own`, whose keys and values have a row for each position of a cache.
Tensor emit_cached_attention(Emitter& emitter, const Attention& attention, Range own, const Qkv& x);

}  // namespace plait
