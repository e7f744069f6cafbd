#pragma once

#include <cstdint>

#include "core/kernel.h"

namespace plait::cpu {

// `token` is the query's row, and `query` its index within its sample. A query that is not causal
// sees what a causal one would from the last of the `keys`, so it is given that position.
inline Index position_of(const kernel::Visibility& visibility, Index keys, Index token,
                         Index query) {
  if (!visibility.causal) return keys - 1;
  return visibility.positions ? visibility.positions.data<std::int32_t>()[token] : query;
}

inline Range keys_seen_from(const kernel::Visibility& visibility, Index position) {
  const Index first = visibility.window == 0 ? 0 : position + 1 - visibility.window;
  return {std::max<Index>(first, 0), position + 1};
}

}  // namespace plait::cpu
