#pragma once

#include "core/graph/op.h"

namespace plait {

// x Wᵀ. Inputs: x, the weight.
class MatmulOp : public Op {
 public:
  MatmulOp(Index inputs, Index outputs) : inputs_(inputs), outputs_(outputs) {}

  std::string_view name() const override { return "matmul"; }
  bool runs_in_chunks() const override { return true; }
  Signature place(const std::vector<Placement>& given) const override;
  Backward emit(Emitter& emitter) const override;
  double flops_per_token(Index /*sequence*/) const override { return 2.0 * inputs_ * outputs_; }

 private:
  Index inputs_;
  Index outputs_;
};

// Inputs: x, the bias. It is apart from the product so that it can come after the reduction of a
// partial sum.
class BiasOp : public Op {
 public:
  std::string_view name() const override { return "bias"; }
  bool runs_in_chunks() const override { return true; }
  Signature place(const std::vector<Placement>& given) const override;
  bool takes_partial_sum() const override { return true; }
  Backward emit(Emitter& emitter) const override;
};

}  // namespace plait
