#pragma once

#include "core/graph/emitter.h"

namespace plait {

// The exact mode's gradient of the node's first input, which has the `columns` of this tensor
// rank's `own` heads. `terms` has the same runs ungrouped: a shared key-value head has a term from
// each of its query heads. All runs that are shared have one size of group.
//
// Terms are added in fp32, from the last head to the first. Where a group lies on several tensor
// ranks, each sends its sum down to the next. The lowest of them ends with the whole gradient, and
// the others with zeros.
Tensor add_up_shared_heads(Emitter& emitter, const HeadColumns& columns, Range own,
                           const Tensor& terms);

}  // namespace plait
