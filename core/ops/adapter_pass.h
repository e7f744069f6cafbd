#pragma once

#include <vector>

#include "core/lora.h"
#include "core/ops/sums.h"

namespace plait {

// One rank's kernels for a Linear and its adapters, forward and backward. The node's inputs are x,
// the weight, and then each adapter's A and B.
//
// The adapters' low-rank values lie side by side, h = scale * x [A₁; A₂; ...]ᵀ, so that one product
// reads x for all. A GEMM whose inner dimension is only the rank takes as long as a copy of its
// output, so h Bᵀ is not added to x Wᵀ in a pass of its own:
//  - Where a copy of the weight costs less than such a pass, the two are one product along the
//    depth, [x, h] [W, B]ᵀ. For x's gradient that is [dy, dh] [W; A].
//  - Elsewhere the low-rank product starts the output, and the large one adds to it, which hides
//    the reading behind its arithmetic.
// The exact mode's sums on a grid, and the masks of dropout, need each adapter's term on its own.
class AdapterPass {
 public:
  // `lora` has only this weight's adapters.
  AdapterPass(Emitter& emitter, const Lora& lora);

  Tensor forward();
  void backward(const Tensor& dy) const;

 private:
  static int a_input(int adapter) { return 2 + 2 * adapter; }
  static int b_input(int adapter) { return 3 + 2 * adapter; }
  int count() const { return static_cast<int>(lora_.adapters.size()); }
  // An adapter's columns of h, and of this rank's output.
  Range hidden_columns(int adapter) const;
  Range output_columns(int adapter) const;
  bool covers_outputs_once() const;
  // Whether to join the products that sum over `depth` of the weight's features.
  bool joins(Index depth) const;

  Tensor emit_hidden(const FeatureSum& sum) const;
  Tensor emit_joined_output() const;
  Tensor emit_output(const FeatureSum& sum) const;
  Tensor emit_input_gradient(const FeatureSum& sum, const Tensor& dy, const Tensor& d_hidden) const;

  // [first, second], and zeros up to a depth that suits tensor cores.
  Tensor joined(const Tensor& first, const Tensor& second) const;
  // The `parts`, and then each A, one below the other. Zeros make up the `rows`.
  Tensor above_each_a(std::vector<Tensor> parts, Index rows) const;
  // residual + dropout(x), with the adapter's own mask.
  Tensor dropped(int adapter, const Tensor& x, const Tensor& residual = {}) const;
  Tensor scaled(const Tensor& x) const;

  Emitter& emitter_;
  const Lora& lora_;
  Tensor x_;
  Tensor weight_;
  bool drops_;
  Tensor hidden_;
};

}  // namespace plait
