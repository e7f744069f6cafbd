#pragma once

#include <utility>

#include "core/graph/graph.h"

namespace plait {

// Changes a value's placement among the context ranks, as in DeepSpeed-Ulysses. Usually each has a
// run of every sample's positions, with all heads. An operation that mixes tokens needs whole
// samples, so each then has all positions of some heads. Each change is the other's backward pass.
class AllToAllOp : public Op {
 public:
  enum class To { heads, positions };

  AllToAllOp(To to, int heads, HeadColumns columns)
      : to_(to), heads_(heads), columns_(std::move(columns)) {}

  // Whether an input needs this node. In the exact mode, the backward pass also adds up the
  // gradients of shared heads, so it may on one context rank too.
  static bool is_needed(const Graph& graph, const HeadColumns& columns);

  std::string_view name() const override {
    return to_ == To::heads ? "[all-to-all to heads]" : "[all-to-all to positions]";
  }
  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }
  Backward emit(Emitter& emitter) const override;

 private:
  To to_;
  int heads_;
  HeadColumns columns_;
};

}  // namespace plait
