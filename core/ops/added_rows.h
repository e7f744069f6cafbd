#pragma once

// Training a few rows of a frozen table W: those of added tokens. The table becomes W + D, where
// the trained D has only those rows. Nothing of the table's size gets a gradient or optimizer
// state.

#include <vector>

#include "core/graph/emitter.h"
#include "core/lora.h"
#include "core/ops/sums.h"

namespace plait {

// To follow `attach_adapters`. Takes the `own_weights` out of the base, and gives each use of a
// table with `added_rows` their parameter as its last input.
void attach_own_weights(Graph& graph, const Lora& lora);

// What a head's added rows add to its three products. Each list is empty for a head that has none,
// and on a rank that holds none of them.
class AddedRowProducts {
 public:
  // `head` is the Linear's product. The node's inputs are x, the table, and last the added rows.
  AddedRowProducts(Emitter& emitter, const Op& head);

  bool exist() const { return !rows_.empty(); }
  bool are_trained() const { return exist() && emitter_.needs_gradient(input_); }
  // How many leaves they add to the sum for dx, for its FeatureSum.
  Index leaves() const;

  // Each adds to the table's own product, which comes first.
  std::vector<kernel::Matmul> forward(const Tensor& x, const Tensor& logits) const;
  std::vector<kernel::Matmul> input_gradient(const FeatureSum& sum, const Tensor& dy,
                                             const Tensor& dx) const;
  // As `weight_gradient`.
  std::vector<kernel::Matmul> gradient(const Tensor& dy, const Tensor& x, Index first_token) const;

 private:
  Emitter& emitter_;
  int input_;
  Range rows_;     // In the whole table.
  Range held_;     // Those of them that this rank has.
  Range columns_;  // Where those are among this rank's logits.
};

}  // namespace plait
