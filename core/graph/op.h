#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/graph/placement.h"
#include "core/tensor.h"

namespace plait {

class Emitter;

// The placements that an operation needs of its inputs, and the one that it then gives.
struct Signature {
  std::vector<Placement> inputs;
  Placement output;
};

// Emits an operation's backward kernels, given the gradient of its output.
using Backward = std::function<void(Emitter&, Tensor out_gradient)>;

// One operation of the graph. Its placement, gradient and FLOP rules stand together in core/ops/.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;

  // The signature that is closest to how the inputs are `given`. None is a partial sum.
  virtual Signature place(const std::vector<Placement>& given) const = 0;

  // Whether it can also run before the reduction of its first input, and then gives a partial sum.
  virtual bool takes_partial_sum() const { return false; }

  // Emits one rank's forward kernels, and returns how to emit the backward ones.
  virtual Backward emit(Emitter& emitter) const = 0;

  // Of the forward pass of the unsplit model, counting matrix products and full attention.
  virtual double flops_per_token(Index /*sequence*/) const { return 0; }
};

// For an operation that needs all of a token's features, but each token on its own.
inline Placement with_whole_rows(const Placement& given) {
  return given.is(Placement::Kind::tokens) ? given : Placement::replicated();
}

}  // namespace plait
