#pragma once

#include <memory>
#include <vector>

#include "plait/decoder.h"

namespace plait::testing {

// Gives a Decoder's blocks attention on separate values, with narrow value heads, sinks and a soft
// cap. Only the first block makes keys and values, and the others reuse them.
inline Module with_shared_keys(Module model) {
  const auto shared = std::make_shared<std::vector<Value>>();
  std::vector<Part<DecoderBlock>>& blocks = model.target<Decoder>()->blocks;
  for (Part<DecoderBlock>& block : blocks) {
    SelfAttention own = block.attention;
    const Heads heads = {.queries = 6, .key_values = 2, .size = 6, .value_size = 4};
    own.core.heads = own.qkv.heads = heads;
    own.core.sinks = true;
    own.core.soft_cap = 0.5F;
    own.qkv.deviation = 0.2F;
    if (&block != blocks.data()) own.qkv.heads.key_values = 0;
    block.attention.replacement = [own, shared](const Scope& scope, Value x) {
      Value q = rotate(own.qkv.call(scope, "qkv", x), own.qkv.heads, {.features = 4});
      if (own.qkv.heads.key_values > 0) {
        *shared = split(q, {6 * 6, 2 * 6, 2 * 4});
        q = shared->front();
      }
      return own.out.call(scope, "out",
                          attention(scope, "core", own.core, q, (*shared)[1], (*shared)[2]));
    };
  }
  return model;
}

}  // namespace plait::testing
