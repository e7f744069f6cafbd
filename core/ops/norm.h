#pragma once

#include "core/graph/emitter.h"

namespace plait {

// Inputs: x, and perhaps the weight and then the bias.
class NormOp : public Op {
 public:
  explicit NormOp(const Norm& norm) : norm_(norm) {}

  std::string_view name() const override { return "norm"; }
  std::string formula() const override;
  Signature place(const std::vector<Placement>& given) const override;
  Backward emit(Emitter& emitter) const override;

  const Norm& norm() const { return norm_; }
  bool has_bias() const { return norm_.kind == NormKind::layer && norm_.bias && norm_.weight; }

  // Its kernels, in a node whose input `weight` is its weight, with any bias after that. `heads`
  // counts a token's on all ranks.
  kernel::Normalize forward(Emitter& emitter, int weight, const Tensor& x, const Tensor& out) const;
  kernel::NormalizeBackward backward(Emitter& emitter, int weight, Index heads,
                                     const kernel::Normalize& forward, const Tensor& dy,
                                     const Tensor& dx) const;

 private:
  Tensor gain(Emitter& emitter, const Tensor& weight, const Tensor& x) const;
  bool has_whole_heads(const Placement& placement) const;

  Norm norm_;
};

}  // namespace plait
