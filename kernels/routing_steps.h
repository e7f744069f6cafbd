#pragma once

// Top-k routing, and the sorting of tokens by expert, in steps that a CPU and a GPU share.
// Tensors are fp32 or int32, in the device's memory.
//
// `Lanes` take a step together: a GPU's warp, or a CPU's thread alone. They have the members of
// OneLane.

#include <cstdint>

#include "core/kernels/experts.h"

namespace plait::routing_steps {

// How many lanes voted yes: among those before this one, and among all.
struct Votes {
  int before;
  int all;
};

struct OneLane {
  static constexpr int count = 1;
  static int index() { return 0; }
  static std::uint64_t largest(std::uint64_t own) { return own; }
  static float sum(float own) { return own; }
  static Votes vote(bool yes) { return {0, yes ? 1 : 0}; }
};

template <class T = float>
PLAIT_PORTABLE T* row_in(const Tensor& x, Index row) {
  return reinterpret_cast<T*>(x.address) + row * x.stride;  // NOLINT(performance-no-int-to-ptr)
}

// A routed row's element in a matrix of the gates' shape.
template <class T = float>
PLAIT_PORTABLE T& element_of(const Tensor& by_gate, const kernel::Routing& routing, Index row) {
  return row_in<T>(by_gate, routing.token_of(row))[routing.expert_of(row)];
}

template <class Lanes>
PLAIT_PORTABLE void choose(const kernel::ChooseExperts& k, Index token) {
  using Gate = kernel::ChooseExperts::Gate;
  const auto experts = static_cast<std::uint32_t>(k.gates.columns);
  const float* probabilities = row_in(k.probabilities, token);
  // Probabilities have the order of their bits, which NaN has a place in too. With the expert's
  // number below those bits, no two have the same key, and the first of equal ones has the largest.
  const auto* bits =
      row_in<const std::uint32_t>(k.ranked.columns > 0 ? k.ranked : k.probabilities, token);
  const auto key_of = [&](std::uint32_t e) { return std::uint64_t{bits[e]} << 32 | (experts - e); };

  std::uint64_t last_chosen = ~std::uint64_t{0};
  float sum = 0;
  for (int choice = 0; choice < k.count; ++choice) {
    std::uint64_t best = 0;
    for (std::uint32_t e = Lanes::index(); e < experts; e += Lanes::count) {
      const std::uint64_t key = key_of(e) < last_chosen ? key_of(e) : 0;
      best = key > best ? key : best;
    }
    last_chosen = Lanes::largest(best);
    sum += probabilities[experts - static_cast<std::uint32_t>(last_chosen)];
  }
  const auto gate_of = [&](float probability) {
    constexpr float least = kernel::ChooseExperts::least_gate;
    const float gate = k.gate == Gate::normalized ? probability / sum : probability;
    return k.gate == Gate::one ? 1 : gate < least ? least : gate;
  };
  for (std::uint32_t e = Lanes::index(); e < experts; e += Lanes::count) {
    row_in(k.gates, token)[e] = key_of(e) >= last_chosen ? gate_of(probabilities[e]) : 0;
  }
}

template <class Lanes>
PLAIT_PORTABLE void choose_backward(const kernel::ChooseExpertsBackward& k, Index token) {
  const Index experts = k.gate_gradient.columns;
  const float* gates = row_in(k.forward.gates, token);
  const float* gradient = row_in(k.gate_gradient, token);
  const bool normalized = k.forward.gate == kernel::ChooseExperts::Gate::normalized;
  float mean = 0;
  float sum = 0;
  for (Index e = Lanes::index(); e < experts && normalized; e += Lanes::count) {
    if (gates[e] == 0) continue;
    mean += gradient[e] * gates[e];
    sum += row_in(k.forward.probabilities, token)[e];
  }
  mean = Lanes::sum(mean);
  sum = normalized ? Lanes::sum(sum) : 1;
  for (Index e = Lanes::index(); e < experts; e += Lanes::count) {
    row_in(k.probability_gradient, token)[e] = gates[e] == 0 ? 0 : (gradient[e] - mean) / sum;
  }
}

// Calls visit(index, number) for each of the `indexes` that is `chosen`, where numbers count those
// from 0. Returns how many there are.
template <class Lanes, class Chosen, class Visit>
PLAIT_PORTABLE int number_chosen(Range indexes, Chosen chosen, Visit visit) {
  int count = 0;
  for (Index first = indexes.begin; first < indexes.end; first += Lanes::count) {
    const Index index = first + Lanes::index();
    const bool is_chosen = index < indexes.end && chosen(index);
    const Votes votes = Lanes::vote(is_chosen);
    if (is_chosen) visit(index, count + votes.before);
    count += votes.all;
  }
  return count;
}

// A counting sort. A cell is one expert's rows for one leaf of tokens: [experts, leaves] in all.
// All cells are counted, the counts are summed up into offsets, all cells are filled, and then each
// token finds its rows.

// Calls visit(token, number) for each of the cell's tokens.
template <class Lanes, class Visit>
PLAIT_PORTABLE int number_tokens(const kernel::RouteTokens& k, Index cell, Visit visit) {
  const Index leaves = k.routing.leaves(), expert = cell / leaves;
  return number_chosen<Lanes>(
      k.leaves.shard_of(k.gates.rows, leaves, cell % leaves),
      [&](Index token) { return row_in(k.gates, token)[expert] != 0; }, visit);
}

template <class Lanes>
PLAIT_PORTABLE void count_cell(const kernel::RouteTokens& k, Index cell) {
  const int count = number_tokens<Lanes>(k, cell, [](Index, int) {});
  if (Lanes::index() == 0) kernel::Routing::at(k.routing.offsets, 0, cell) = count;
}

template <class Lanes>
PLAIT_PORTABLE void fill_cell(const kernel::RouteTokens& k, Index cell) {
  using kernel::Routing;
  const Index expert = cell / k.routing.leaves();
  const int first = Routing::at(k.routing.offsets, 0, cell);
  number_tokens<Lanes>(k, cell, [&](Index token, int number) {
    Routing::at(k.routing.choices, first + number, 0) = token;
    Routing::at(k.routing.choices, first + number, 1) = expert;
  });
}

template <class Lanes>
PLAIT_PORTABLE void find_rows(const kernel::RouteTokens& k, Index token) {
  using kernel::Routing;
  const Routing& routing = k.routing;
  const Index leaves = routing.leaves(), leaf = k.leaves.count(token + 1) - 1;
  // A cell's tokens are in order, so a binary search finds this one.
  const auto find = [&](Index expert, int choice) {
    int row = Routing::at(routing.offsets, 0, expert * leaves + leaf);
    for (int end = Routing::at(routing.offsets, 0, expert * leaves + leaf + 1); end - row > 1;) {
      const int middle = row + (end - row) / 2;
      (Routing::at(routing.choices, middle, 0) <= token ? row : end) = middle;
    }
    Routing::at(routing.of_tokens, token, choice) = row;
  };
  const int count = number_chosen<Lanes>(
      {0, k.gates.columns}, [&](Index expert) { return row_in(k.gates, token)[expert] != 0; },
      find);
  for (Index rest = count + Lanes::index(); rest < routing.of_tokens.columns;
       rest += Lanes::count) {
    Routing::at(routing.of_tokens, token, rest) = -1;
  }
}

}  // namespace plait::routing_steps
