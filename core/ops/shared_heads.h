#pragma once

#include "core/graph/emitter.h"

namespace plait {

// The exact mode's gradients of keys and values that several query heads share. `by_query_head` has
// the gradients of the queries, keys and values side by side, the last two for each query head.
//
// Those are added in fp32, from the last head to the first, and where a group of heads lies on
// several tensor ranks, each hands its sum down to the next. The lowest of them ends with the whole
// gradient, and the others with zeros. Returns the gradient of the node's first input.
Tensor add_up_shared_heads(Emitter& emitter, const kernel::HeadLayout& layout,
                           const Tensor& by_query_head);

}  // namespace plait
