#pragma once

#include <cstdint>

#include "core/kernel.h"

namespace plait::cpu {

// Those of the sample's `keys` that a query sees. `token` is its row, and `query` its index within
// its sample.
inline Range seen_keys(const kernel::Visibility& visibility, Index keys, Index token, Index query) {
  Range seen = {0, keys};
  if (visibility.documents) {
    const std::int32_t* document = visibility.documents.row<std::int32_t>(token);
    seen = {document[0], document[1]};
  }
  if (!visibility.causal) return seen;
  const Index position =
      visibility.positions ? visibility.positions.data<std::int32_t>()[token] : query;
  return intersect(seen,
                   {visibility.window == 0 ? 0 : position + 1 - visibility.window, position + 1});
}

}  // namespace plait::cpu
