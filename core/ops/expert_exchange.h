#pragma once

#include "core/graph/emitter.h"

namespace plait {

// Expert ranks each have their own tokens and their own experts. Each gathers the tokens of all,
// which is a fixed size whatever the routing, and gives back a term of every token's result. With
// one such rank, or experts that are not split, all of this leaves tensors as they are.
class ExpertExchange {
 public:
  ExpertExchange(Emitter& emitter, bool splits_experts);

  int ranks() const { return ranks_; }
  // Of the gathered tokens. Context ranks' samples are padded to the longest.
  Index tokens() const { return ranks_ * samples_ * length_; }
  Leaves token_leaves() const { return emitter_.summation().token_leaves(length_); }

  // The padding is zeros. `repeatable` is as in a Step.
  Tensor gather(const Tensor& x, bool repeatable = false) const;
  // This rank's tokens of the sum of all ranks' terms.
  Tensor sum(const Tensor& terms) const;

 private:
  // Where this rank's tokens lie in a matrix of padded samples, with a row for each sample.
  Tensor own_places(const Tensor& padded) const;

  Emitter& emitter_;
  int ranks_;
  Index samples_;
  Index own_length_;
  Index length_;
};

}  // namespace plait
