#pragma once

#include "core/graph/emitter.h"

namespace plait {

// The gradients of keys and values that several query heads share, in the exact mode.
//
// Attention leaves them by query head. They are then added in fp32, from the last head to the
// first, and where a group of heads lies on several ranks, each hands its sum down to the next. The
// lowest of them ends with the whole gradient, and the others with zeros.
class SharedHeadGradients {
 public:
  SharedHeadGradients(Emitter& emitter, const kernel::HeadLayout& layout);

  // For attention to write.
  Tensor keys() const { return by_query_head_.slice_rows({0, tokens_}); }
  Tensor values() const { return by_query_head_.slice_rows({tokens_, 2 * tokens_}); }

  void add_up(const Tensor& key_gradient, const Tensor& value_gradient) const;

 private:
  Emitter& emitter_;
  kernel::HeadLayout layout_;
  Index tokens_;
  Tensor by_query_head_;
};

}  // namespace plait
