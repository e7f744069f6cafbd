#pragma once

// The choosing and sorting of routed rows, in steps that the CPU's threads and a GPU's both take.
// Tensors are fp32 or int32, in the device's memory.

#include <cstdint>

#include "core/kernels/experts.h"

namespace plait::routing_steps {

template <class T = float>
PLAIT_PORTABLE T* row_in(const Tensor& x, Index row) {
  return reinterpret_cast<T*>(x.address) + row * x.stride;  // NOLINT(performance-no-int-to-ptr)
}

// A routed row's element in a matrix of the gates' shape.
template <class T = float>
PLAIT_PORTABLE T& element_of(const Tensor& by_gate, const kernel::Routing& routing, Index row) {
  return row_in<T>(by_gate, routing.token_of(row))[routing.expert_of(row)];
}

PLAIT_PORTABLE void choose(const kernel::ChooseExperts& k, Index token) {
  using Gate = kernel::ChooseExperts::Gate;
  const Index experts = k.gates.columns;
  const float* probabilities = row_in(k.probabilities, token);
  // Probabilities have the order of their bits, which NaN has a place in too.
  const auto* bits =
      row_in<const std::uint32_t>(k.ranked.columns > 0 ? k.ranked : k.probabilities, token);
  float* gates = row_in(k.gates, token);
  for (Index e = 0; e < experts; ++e) gates[e] = 0;
  float sum = 0;
  for (int choice = 0; choice < k.count; ++choice) {
    Index best = 0;
    std::int64_t largest = -1;
    for (Index e = 0; e < experts; ++e) {
      const bool wins = gates[e] == 0 && bits[e] > largest;
      best = wins ? e : best;
      largest = wins ? bits[e] : largest;
    }
    gates[best] = 1;
    sum += probabilities[best];
  }
  for (Index e = 0; e < experts && k.gate != Gate::one; ++e) {
    if (gates[e] == 0) continue;
    const float gate = k.gate == Gate::normalized ? probabilities[e] / sum : probabilities[e];
    constexpr float least = kernel::ChooseExperts::least_gate;
    gates[e] = gate < least ? least : gate;
  }
}

PLAIT_PORTABLE void choose_backward(const kernel::ChooseExpertsBackward& k, Index token) {
  const Index experts = k.gate_gradient.columns;
  const float* gates = row_in(k.forward.gates, token);
  const float* gradient = row_in(k.gate_gradient, token);
  const bool normalized = k.forward.gate == kernel::ChooseExperts::Gate::normalized;
  float mean = 0;
  float sum = normalized ? 0 : 1;
  for (Index e = 0; e < experts && normalized; ++e) {
    if (gates[e] == 0) continue;
    mean += gradient[e] * gates[e];
    sum += row_in(k.forward.probabilities, token)[e];
  }
  for (Index e = 0; e < experts; ++e) {
    row_in(k.probability_gradient, token)[e] = gates[e] == 0 ? 0 : (gradient[e] - mean) / sum;
  }
}

// A counting sort. A cell is one expert's rows for one leaf of tokens, as in Routing::offsets.
// First all cells are counted and all tokens cleared, then the counts are summed up into offsets,
// and then all cells are filled.

PLAIT_PORTABLE Range tokens_of(const kernel::RouteTokens& k, Index cell) {
  return k.leaves.deal(k.gates.rows, k.routing.leaves(), cell % k.routing.leaves());
}

PLAIT_PORTABLE void count_cell(const kernel::RouteTokens& k, Index cell) {
  const Index expert = cell / k.routing.leaves();
  const Range tokens = tokens_of(k, cell);
  int count = 0;
  for (Index token = tokens.begin; token < tokens.end; ++token) {
    count += row_in(k.gates, token)[expert] != 0 ? 1 : 0;
  }
  kernel::Routing::at(k.routing.offsets, 0, cell) = count;
}

PLAIT_PORTABLE void clear_token(const kernel::RouteTokens& k, Index token) {
  for (Index choice = 0; choice < k.routing.of_tokens.columns; ++choice) {
    kernel::Routing::at(k.routing.of_tokens, token, choice) = -1;
  }
}

PLAIT_PORTABLE void fill_cell(const kernel::RouteTokens& k, Index cell) {
  using kernel::Routing;
  const Index expert = cell / k.routing.leaves();
  const Range tokens = tokens_of(k, cell);
  int row = Routing::at(k.routing.offsets, 0, cell);
  for (Index token = tokens.begin; token < tokens.end; ++token) {
    const float* gates = row_in(k.gates, token);
    if (gates[expert] == 0) continue;
    int choice = 0;
    for (Index e = 0; e < expert; ++e) choice += gates[e] != 0 ? 1 : 0;
    Routing::at(k.routing.choices, row, 0) = token;
    Routing::at(k.routing.choices, row, 1) = expert;
    Routing::at(k.routing.of_tokens, token, choice) = row++;
  }
}

}  // namespace plait::routing_steps
