#pragma once

#include "core/error.h"
#include "core/units.h"

namespace plait {

// The product, in bytes. Refuses one so large that adding a few of them would overflow.
inline Index bytes_for(Index count, Index bytes_each) {
  constexpr double most = 0x1p60;
  if (static_cast<double>(count) * bytes_each > most) {
    refuse(
        "a rank would need more than {} of memory. Make the model, data.seq_len or the batch "
        "smaller.",
        format_bytes(most));
  }
  return count * bytes_each;
}

}  // namespace plait
