#include "core/ops/expert_exchange.h"

#include <algorithm>

namespace plait {

ExpertExchange::ExpertExchange(Emitter& emitter, bool splits_experts)
    : emitter_(emitter),
      ranks_(splits_experts ? emitter.ranks(expert_axis) : 1),
      samples_(emitter.spec().samples),
      own_length_(emitter.spec().positions().size()),
      length_(own_length_) {
  for (int rank = 0; ranks_ > 1 && rank < emitter.ranks(context_axis); ++rank) {
    length_ = std::max(length_, emitter.positions_of(rank).size());
  }
}

Tensor ExpertExchange::own_places(const Tensor& padded) const {
  return padded.reshaped(samples_, length_ * padded.columns)
      .slice_columns({0, own_length_ * padded.columns});
}

Tensor ExpertExchange::gather(const Tensor& x, bool repeatable) const {
  if (ranks_ == 1) return x;
  Tensor own = x;
  if (own_length_ < length_) {
    own = emitter_.temporary(samples_ * length_, x.columns, x.type);
    emitter_.run(kernel::Zero{own}).repeatable = repeatable;
    emitter_.run(kernel::Copy{x.reshaped(samples_, own_length_ * x.columns), own_places(own)})
        .repeatable = repeatable;
  }
  const Tensor all = emitter_.temporary(tokens(), x.columns, x.type);
  emitter_.run(expert_axis, {Transfer::Kind::all_gather, own, all}).repeatable = repeatable;
  return all;
}

Tensor ExpertExchange::sum(const Tensor& terms) const {
  if (ranks_ == 1) return terms;
  const Tensor padded = emitter_.temporary(samples_ * length_, terms.columns, terms.type);
  emitter_.run(expert_axis, {Transfer::Kind::reduce_scatter, terms, padded});
  if (own_length_ == length_) return padded;
  const Tensor own = emitter_.temporary(samples_ * own_length_, terms.columns, terms.type);
  emitter_.run(kernel::Copy{own_places(padded), own.reshaped(samples_, own_length_ * own.columns)});
  return own;
}

}  // namespace plait
