#pragma once

// A mixture of experts. Each choice of an expert by a token is a routed row. The rows are sorted by
// expert, so that an expert's are one matrix. Only the device knows how many each expert has.

#include <cstdint>

#include "core/kernels/group.h"
#include "core/kernels/matmul.h"
#include "plait/model.h"

namespace plait::kernel {

// Gives a gate to the `count` largest probabilities of each row, and zeros to the others. Of equal
// ones the first wins. No gate is zero, so each row has exactly `count`. All is fp32.
struct ChooseExperts {
  enum class Gate {
    probability,
    normalized,  // The probability over the sum of the chosen ones.
    one,
  };

  Tensor probabilities;
  int count = 1;
  Gate gate = Gate::probability;
  Tensor gates;
  Tensor ranked;   // Optional: what to take the largest of, in place of the probabilities.
  int groups = 1;  // These two are as in a Router. A group has at least two experts.
  int groups_per_token = 1;

  static constexpr int most_groups = 64;
  static constexpr float least_gate = 0x1p-126F;
  static constexpr std::string_view name = "choose_experts";
  constexpr void list_operands(auto& list) { list.reads(probabilities, ranked).writes(gates); }
};

struct ChooseExpertsBackward {
  ChooseExperts forward;  // Its gates are not `one`.
  Tensor gate_gradient;
  Tensor probability_gradient;

  static constexpr std::string_view name = "choose_experts_backward";
  constexpr void list_operands(auto& list) {
    list.reads(forward.probabilities, forward.gates, forward.ranked, gate_gradient);
    list.writes(probability_gradient);
  }
};

// out = 1 for a load above the mean, -1 for one below it, and else 0.
struct CompareLoads {
  Tensor loads;  // One row of int64.
  Tensor out;    // fp32.

  static constexpr std::string_view name = "compare_loads";
  constexpr void list_operands(auto& list) { list.reads(loads).writes(out); }
};

// The routed rows, in the order of their experts and then of their tokens. All is contiguous int32.
//
// A kernel's matrices of routed rows start at the row `first`. They may end before the routed rows
// do, or after: rows to spare are neither read nor written.
struct Routing {
  int experts = 1;
  // [1, experts * leaves + 1]: where each expert's rows start for each leaf of tokens, and the end.
  Tensor offsets;
  Tensor choices;    // [the most rows, 2]: each row's token and expert.
  Tensor of_tokens;  // [tokens, the most for one]: each token's rows in order, and then -1.
  Index first = 0;
  Index expected = 0;  // For estimates: the kernel's rows that even routing fills.

  Index expected_of_one() const { return expected / experts; }
  constexpr void list_operands(auto& list) { list.reads(offsets, choices, of_tokens); }

  // These read the tensors, so only the device may call them. Rows count from `first`.
  PLAIT_PORTABLE Index leaves() const { return (offsets.columns - 1) / experts; }
  PLAIT_PORTABLE Index start_of(Index expert, Index leaf = 0) const {
    return at(offsets, 0, expert * leaves() + leaf) - first;
  }
  // What matrices of so many `rows` have of one expert's, and of all.
  PLAIT_PORTABLE Range rows_of(Index expert, Index rows) const {
    return intersect(Range{start_of(expert), start_of(expert + 1)}, Range{0, rows});
  }
  PLAIT_PORTABLE Index filled(Index rows) const {
    return intersect(Range{0, start_of(experts)}, Range{0, rows}).size();
  }
  PLAIT_PORTABLE Index token_of(Index row) const { return at(choices, first + row, 0); }
  PLAIT_PORTABLE Index expert_of(Index row) const { return at(choices, first + row, 1); }
  // Below 0 if the token has no such choice.
  PLAIT_PORTABLE Index row_of(Index token, Index choice) const {
    return at(of_tokens, token, choice) - first;
  }

  PLAIT_PORTABLE static std::int32_t& at(const Tensor& x, Index row, Index column) {
    return x.row<std::int32_t>(row)[column];
  }
};

// Makes a routed row of each gate that is not zero.
struct RouteTokens {
  Tensor gates;   // fp32 [tokens, experts].
  Leaves leaves;  // Of the tokens, which start a period.
  Routing routing;

  static constexpr std::string_view name = "route_tokens";
  constexpr void list_operands(auto& list) {
    list.reads(gates).writes(routing.offsets, routing.of_tokens).updates(routing.choices);
  }
};

// out[row] = x[the row's token].
struct GatherRouted {
  Routing routing;
  Tensor x;
  Tensor out;

  static constexpr std::string_view name = "gather_routed";
  constexpr void list_operands(auto& list) { routing.list_operands(list.reads(x).updates(out)); }
  void keep_tokens(Index count) { out = out.first_rows(count); }
};

// out[token] = the sum of x over the token's rows, in their order. Both may be int64.
struct CombineRouted {
  Routing routing;
  Tensor x;
  Tensor out;
  bool accumulate = false;

  static constexpr std::string_view name = "combine_routed";
  constexpr void list_operands(auto& list) {
    routing.list_operands(list.reads(x).sums(accumulate, out));
  }
  void keep_tokens(Index count) { x = x.first_rows(count); }
};

// A grouped GEMM: one Matmul without a bias for each expert. `a` has routed rows.
//  - Without `transpose_a`, `out` has routed rows too, and `b` stacks the experts' weights.
//  - With it, `b` has routed rows, and `out` stacks the weights' gradients. On a grid, the
//    leaves are then the routing's.
struct GroupedMatmul : Matmul {
  Routing routing;

  static constexpr std::string_view name = "grouped_matmul";
  constexpr void list_operands(auto& list) {
    list.reads(a, b, bias).sums(accumulate || !transpose_a, out).updates(grid.out_of_range);
    routing.list_operands(list);
  }
  double flops() const {
    return 2.0 * routing.expected * (transpose_a ? out : b).size() / routing.experts;
  }

  // For the device. If the expert has no rows, neither has `a`.
  Matmul of_expert(Index expert) const {
    const Range rows = routing.rows_of(expert, a.rows);
    Matmul own = *this;
    Tensor& stacked = transpose_a ? own.out : own.b;
    stacked = stacked.slice_rows(shard_of(stacked.rows, routing.experts, expert));
    for (Tensor* routed : {&own.a, transpose_a ? &own.b : &own.out}) {
      *routed = routed->slice_rows(rows);
    }
    return own;
  }
};

// A GateClamp, as what it makes of an ordinary gate's two inputs, and their derivatives.
struct Clamp : GateClamp {
  PLAIT_PORTABLE float gate(float x) const { return slope * (x > limit ? limit : x); }
  PLAIT_PORTABLE float gate_derivative(float x) const { return x > limit ? 0 : slope; }
  PLAIT_PORTABLE float value(float x) const {
    return ((x > limit ? limit : x < -limit ? -limit : x) + 1) * (1 / slope);
  }
  PLAIT_PORTABLE float value_derivative(float x) const {
    return x > limit || x < -limit ? 0 : 1 / slope;
  }
};

// An Activate on routed rows, each times its gate.
struct ActivateRouted {
  Routing routing;
  Activation function = Activation::silu;
  bool gated = false;
  Tensor x;
  Tensor gates;  // As in RouteTokens.
  Tensor out;
  Clamp clamp = {};  // Only if it is gated.

  static constexpr std::string_view name = "activate_routed";
  constexpr void list_operands(auto& list) {
    routing.list_operands(list.reads(x, gates).updates(out));
  }
  void keep_tokens(Index count) { keep_rows(count, x, out); }
};

struct ActivateRoutedBackward {
  Routing routing;
  Activation function = Activation::silu;
  bool gated = false;
  Tensor out_gradient;
  Tensor x;
  Tensor gates;
  Tensor x_gradient;
  Tensor gate_gradient;  // Of the shape of `gates`. Only the routed rows' elements are set.
  // Of `gate_gradient`, with a leaf for each feature. It has room for at least `least_leaves`.
  SumGrid grid;
  Clamp clamp = {};

  static constexpr Index least_leaves = 4096;
  static constexpr std::string_view name = "activate_routed_backward";
  constexpr void list_operands(auto& list) {
    list.reads(out_gradient, x, gates).updates(x_gradient, gate_gradient, grid.out_of_range);
    routing.list_operands(list);
  }
  void keep_tokens(Index count) { keep_rows(count, out_gradient, x, x_gradient); }
};

using ExpertKernels =
    Group<ChooseExperts, ChooseExpertsBackward, CompareLoads, RouteTokens, GatherRouted,
          CombineRouted, GroupedMatmul, ActivateRouted, ActivateRoutedBackward>;

}  // namespace plait::kernel
