#pragma once

#include "core/range.h"

namespace plait {

// Cuts a sequence of terms into leaves: short runs that no layout divides.
struct Leaves {
  Index size = 1;
  // Leaves start afresh after each period, such as a sample, so a period's last may be short.
  Index period = Index{1} << 62;
  Index first = 0;  // The place of term 0 in its period. A leaf starts there.

  // The end of the leaf that starts at `term`.
  constexpr Index end_of(Index term) const {
    const Index left = period - (first + term) % period;
    return term + (size < left ? size : left);
  }

  // The next three are for terms that start a period.
  constexpr Index count(Index terms) const {
    return terms / period * divide_up(period, size) + divide_up(terms % period, size);
  }
  constexpr Index start_of(Index leaf) const {
    const Index per_period = divide_up(period, size);
    return leaf / per_period * period + leaf % per_period * size;
  }
  // As `shard_of`, in whole leaves.
  constexpr Range shard_of(Index terms, Index parts, Index part) const {
    const Range own = plait::shard_of(count(terms), parts, part);
    return {std::min(terms, start_of(own.begin)), std::min(terms, start_of(own.end))};
  }
};

}  // namespace plait
