#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/placement.h"
#include "core/tensor.h"

namespace plait {

class Emitter;
struct Node;

enum class Mode {
  training,
  evaluation,
  logits,    // Of whole samples, without a loss.
  decoding,  // The same, of tokens that follow those in the KV caches.
};

// Along one axis: the placements that an operation needs of its inputs, and those that it gives.
struct Signature {
  std::vector<Placement> inputs;
  std::vector<Placement> outputs;
  // Split features that arrive in another way than they are needed usually show a mistake in the
  // schedule, and are refused. Where the model itself regroups features, as in a slice, no
  // schedule can help it, so they are gathered, here and wherever the outputs go.
  bool regroups_features = false;
};

// Emits an operation's backward kernels, given the gradient of its first output.
using Backward = std::function<void(Emitter&, Tensor out_gradient)>;

// One operation of the graph. Its placement, gradient and FLOP rules stand together in core/ops/.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;

  // Its name and the settings that decide its result at inference. Empty for an identity, as
  // dropout is then.
  virtual std::string formula() const { return std::string(name()); }

  // The signature that is closest to how the inputs are `given`. None is a partial sum.
  virtual Signature place(const std::vector<Placement>& given) const = 0;

  // Whether it can also run before the reduction of its first input, and then gives a partial sum.
  virtual bool takes_partial_sum() const { return false; }

  // Null unless it mixes the tokens of a sample. Among context ranks it then gets the placement
  // `heads`, and gives it. In the exact mode, the gradients of its inputs must be `ungrouped`.
  virtual const HeadShapes* mixes_tokens() const { return nullptr; }

  // Null unless it is attention.
  virtual const Attention* attention() const { return nullptr; }

  // Whether it can run on any chunk of the tokens alone. Its backward pass must not read its
  // output.
  virtual bool runs_in_chunks() const { return false; }
  // Null unless it only runs other nodes.
  virtual const std::vector<Node>* parts() const { return nullptr; }
  // Whether it draws dropout masks, which depend on each token's place.
  virtual bool draws_masks() const { return false; }

  virtual bool has_gradient() const { return true; }
  // An operation without outputs says when it runs. Any other runs if its outputs are needed.
  virtual bool runs_in(Mode /*mode*/) const { return true; }

  // Emits one rank's forward kernels, and returns how to emit the backward ones.
  virtual Backward emit(Emitter& emitter) const = 0;

  // Of the forward pass of the unsplit model, counting matrix products and full attention.
  virtual double flops_per_token(Index /*sequence*/) const { return 0; }
};

// For an operation that needs all of a token's features, but each token on its own.
inline Placement with_whole_rows(const Placement& given) {
  return given.is(Placement::Kind::tokens) ? given : Placement::replicated();
}

// For an elementwise operation on two values. Slicing a replicated value needs no collective, so it
// takes the placement of the other.
inline Placement common_placement(const Placement& a, const Placement& b) {
  if (a == b || b.is(Placement::Kind::replicated)) return a;
  if (a.is(Placement::Kind::replicated)) return b;
  return with_whole_rows(a.is(Placement::Kind::tokens) ? a : b);
}

}  // namespace plait
