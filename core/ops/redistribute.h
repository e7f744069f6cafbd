#pragma once

#include <string>

#include "core/graph/op.h"
#include "core/mesh.h"

namespace plait {

// Changes a value's placement among the tensor ranks. Only here do tensor ranks exchange
// activations, apart from the small sums inside the loss and some operations of the exact mode.
// AllToAllOp does the same among context ranks, and experts make their own exchanges.
//
// A value's gradient is placed as the value is, except that a partial sum's is replicated, and that
// a replicated value's is a partial sum where it feeds a split computation. The backward pass is
// the change between the two gradients' placements. Where ranks share columns, as they may share a
// key-value head, each has a copy of the value and a term of the gradient.
class RedistributeOp : public Op {
 public:
  // One of `from` and `to` is replicated, or they are a partial sum and tokens.
  RedistributeOp(Placement from, Placement to, bool feeds_split_computation);

  std::string_view name() const override { return name_; }
  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{from_}, {to_}};
  }
  Backward emit(Emitter& emitter) const override;

 private:
  Placement from_;
  Placement to_;
  Placement from_gradient_;
  Placement to_gradient_;
  std::string name_;
};

}  // namespace plait
