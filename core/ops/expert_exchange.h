#pragma once

#include "core/graph/emitter.h"

namespace plait {

// The share of the tokens that choose any of so many `own` experts, if all choices are as likely.
double share_that_chooses(Index own, Index experts, Index per_token);

// Takes tokens to the ranks of their experts (dispatch), and their results back (combine). It does
// nothing with one expert rank, or with experts that are not sharded.
//
// Whatever the Dispatch, a rank has a place for each token of its group, [ranks * tokens,
// features], so no routing changes the memory. An all-to-all fills only some: each leaf's tokens
// move up to its start, in their order, and the other places have gates of zero. The sums over a
// leaf, and so the exact mode's bits, are those of a gather.
class ExpertExchange {
 public:
  // `weight` is the node's input that has the experts' matrices.
  ExpertExchange(Emitter& emitter, int weight);

  int ranks() const { return ranks_; }
  // Of the whole group. Context ranks' samples are padded with zeros to the longest.
  Index tokens() const { return ranks_ * padded_tokens(); }
  Leaves token_leaves() const { return emitter_.summation().token_leaves(length_); }

  // This comes first, since the gates decide where tokens go.
  Tensor dispatch_gates(const Tensor& gates);
  // `repeatable` is as in a Step.
  Tensor dispatch(const Tensor& x, bool repeatable = false) const;
  // This rank's tokens of the sum of all ranks' terms.
  Tensor combine(const Tensor& terms) const;

 private:
  Index padded_tokens() const { return samples_ * length_; }
  Tensor padded(const Tensor& x, bool repeatable) const;
  Tensor own_places(const Tensor& padded) const;
  Tensor tensor_ranks_share(const Tensor& padded) const;
  Leaves leaves_of_runs() const;
  void route_to_ranks(const Tensor& gates);
  void send(const Tensor& own, const Tensor& all, bool repeatable) const;
  void sum(const Tensor& terms, const Tensor& own) const;

  Emitter& emitter_;
  Index experts_;
  Index per_token_;
  int ranks_;
  Index samples_;
  Index own_length_;
  Index length_;
  Dispatch dispatch_;
  // Of an all-to-all. The routing's "experts" are the ranks.
  kernel::Routing to_ranks_;
  Transfer::Runs runs_;
};

}  // namespace plait
