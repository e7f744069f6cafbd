#pragma once

// The sums that a layout can split: over tokens, into a parameter's gradient, and over the features
// of a sharded weight. In the exact mode they run on a grid, whatever the layout is.

#include <vector>

#include "core/graph/emitter.h"

namespace plait {

// Adds dyᵀ x to the gradient of the input `weight`. Their first row is the micro-batch's token
// `first_token`.
kernel::Matmul weight_gradient(Emitter& emitter, int weight, const Tensor& dy, const Tensor& x,
                               Index first_token);
// Adds the rows of dy to the gradient of the input `vector`.
kernel::ColumnSum vector_gradient(Emitter& emitter, int vector, const Tensor& dy);

// Turns sums on the grid of `range` into an activation, of the spec's precision unless a type is
// given.
Tensor rounded(Emitter& emitter, const Tensor& sums, exact::SumRange range,
               std::optional<DType> type = {});

// A sum of products over a weight's inputs, in the forward pass, or over its outputs, in the
// backward pass. Unless it is on a grid, all of this leaves products and tensors as they are.
class FeatureSum {
 public:
  enum class Over { inputs, outputs };

  // `whole_terms` is the most times that `add_whole` adds to one element.
  FeatureSum(Emitter& emitter, int weight, Over over, Index whole_terms = 0);

  bool is_on_grid() const { return leaf_ > 0; }
  Tensor new_sums(Index rows, Index columns) const;
  // The same, but of the result's type where one kernel makes each sum whole, and so can round it.
  Tensor new_sums_or_result(Index rows, Index columns) const;

  // The kernels for a product over this rank's features: all, or those within `features`.
  std::vector<kernel::Matmul> kernels(kernel::Matmul product, Range features = all) const;
  void run(const kernel::Matmul& product, Range features = all) const;
  // Adds a term that one rank has whole, and that is zero on the others.
  void add_whole(const Tensor& term, const Tensor& sums) const;

  // What the operation hands on. It stays on the grid if a reduction is to follow.
  Tensor result(const Tensor& sums) const;
  // For a partial sum that the operation goes on computing with. On a grid, the first rank gets the
  // whole sum and the others zeros, which are terms that later steps cannot round differently.
  Tensor term(const Tensor& sums) const;

 private:
  static constexpr Range all = {0, Index{1} << 62};

  bool is_split() const { return runs_are_shards_ && emitter_.ranks() > 1; }

  Emitter& emitter_;
  Index leaf_;
  bool has_whole_terms_;
  bool runs_are_shards_;
  Extents runs_;  // This rank's features.
  exact::SumRange range_;
  SumGrid grid_;
};

}  // namespace plait
