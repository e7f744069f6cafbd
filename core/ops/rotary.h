#pragma once

#include <functional>
#include <utility>

#include "core/graph/emitter.h"

namespace plait {

// RoPE on the queries and keys of a QkvProjection's output, [tokens, q | k | v].
class RotaryOp : public Op {
 public:
  RotaryOp(const Heads& heads, Rotary rotary) : heads_(heads), rotary_(std::move(rotary)) {}

  std::string_view name() const override { return "rotary"; }
  std::string formula() const override;
  Signature place(const std::vector<Placement>& given) const override;
  Backward emit(Emitter& emitter) const override;

  const Heads& heads() const { return heads_; }

  // Runs the kernel that `kernel_with` builds around the rotation of qkv's queries and keys, and
  // returns its output, joined to qkv's values.
  Tensor turn(Emitter& emitter, const Tensor& qkv, bool inverse,
              const std::function<Kernel(const kernel::Rotate&)>& kernel_with) const;

 private:
  Tensor angles(Emitter& emitter) const;

  Heads heads_;
  Rotary rotary_;
};

}  // namespace plait
