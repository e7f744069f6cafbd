#pragma once

// The sums that a layout can split: over tokens, into a parameter's gradient, and over the features
// of a sharded weight. In the exact mode they run on a grid, whatever the layout is.

#include "core/graph/emitter.h"

namespace plait {

// dW += dyᵀ x for the input `weight`, with dW [outputs, inputs], dy [tokens, outputs] and
// x [tokens, inputs]. The tokens are this rank's of the node's first input.
kernel::Matmul weight_gradient(Emitter& emitter, int weight, const Tensor& dy, const Tensor& x);
// Adds the rows of dy to the gradient of the input `vector`.
kernel::ColumnSum vector_gradient(Emitter& emitter, int vector, const Tensor& dy);

// A sum whose terms several ranks may hold. In floating point it is of the run's precision, unless
// a `type` is given. In the exact mode it is int64 on a grid, until it is whole and can be rounded.
class SplitSum {
 public:
  // An element has at most so many `leaves`. With 0, the sum is in floating point in any mode.
  SplitSum(Emitter& emitter, exact::SumRange range, Index leaves, std::optional<DType> type = {});

  // Null in floating point.
  const SumGrid& grid() const { return grid_; }
  Tensor new_sums(Index rows, Index columns) const;
  // The value of sums to which nothing more is added.
  Tensor rounded(const Tensor& sums) const;
  // The same, once the ranks along an axis have added theirs.
  Tensor all_reduce(Axis axis, const Tensor& sums) const;

 protected:
  Emitter& emitter_;

 private:
  exact::SumRange range_;
  DType type_;
  SumGrid grid_;
};

// A sum of products over a weight's inputs, in the forward pass, or over its outputs, in the
// backward pass. It is on a grid if the schedule shards the weight along them.
class FeatureSum : public SplitSum {
 public:
  enum class Over { inputs, outputs };

  // `whole_terms` is the most times that `add_whole` adds to one element.
  FeatureSum(Emitter& emitter, int weight, Over over, Index whole_terms = 0);

  // A product over this rank's features: all, or those within `features`.
  void run(kernel::Matmul product, Range features = all) const;
  // Adds a term that one rank has whole, and that is zero on the others.
  void add_whole(const Tensor& term, const Tensor& sums) const;

  // What the operation hands on. It stays on the grid if a reduction is to follow.
  Tensor result(const Tensor& sums) const;
  // For a partial sum that feeds more kernels, as LoRA's x Aᵀ does. On a grid it is all-reduced:
  // rank 0 gets the total and the others zeros, so later roundings do not depend on the layout.
  Tensor term(const Tensor& sums) const;

 private:
  static constexpr Range all = {0, Index{1} << 62};

  bool is_split() const { return runs_are_shards_ && emitter_.ranks() > 1; }

  Index leaf_;
  bool runs_are_shards_;
  Extents runs_;  // This rank's features. None in floating point.
};

}  // namespace plait
