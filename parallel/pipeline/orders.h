#pragma once

#include <string>
#include <vector>

#include "parallel/layout.h"

namespace plait {

// One thing that a pipeline rank does for one micro-batch. Stage s lives on rank s % ranks.
struct Action {
  enum class Kind {
    forward,
    backward,         // In zero-bubble orders, only the inputs' gradients (B).
    weight_backward,  // The weights' gradients, in those orders (W).
    send_activations,
    receive_activations,
    send_gradients,
    receive_gradients,
  };

  Kind kind = Kind::forward;
  int stage = 0;
  int micro_batch = 0;
  // Of a backward pass: the forward pass that is woven into it, if any.
  int forward_stage = -1;
  int forward_micro_batch = 0;

  bool operator==(const Action&) const = default;

  bool computes() const { return kind <= Kind::weight_backward; }
  bool sends() const { return kind == Kind::send_activations || kind == Kind::send_gradients; }
  bool is_woven() const { return forward_stage >= 0; }
  // The action itself, or the forward and the backward pass that it weaves together.
  std::vector<Action> passes() const;
  // The other end of a send or a receive.
  Action counterpart() const;
};

// What each pipeline rank does, in order.
using ActionLists = std::vector<std::vector<Action>>;

// "forward of stage 2, micro-batch 0".
std::string to_string(const Action& action);

// Each pipeline rank's computations for one training step, without the transfers between them.
// With `weaves`, where the order has forward and backward passes alternate, it joins them in pairs.
// Forward passes must then run further ahead: one more for the pair, and one for each later rank.
ActionLists training_order(const Layout& layout, int micro_batches, bool weaves = false);

// Each pipeline rank's forward passes alone.
ActionLists evaluation_order(const Layout& layout, int micro_batches);

// A few micro-batches, at most `micro_batches`, that fill the pipeline as that many do. Except
// under gpipe, each rank then has as many in flight.
int filling_micro_batches(const Layout& layout, int micro_batches, bool weaves);

}  // namespace plait
