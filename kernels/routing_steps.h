#pragma once

// Top-k routing, and the sorting of tokens by expert, in steps that a CPU and a GPU share.
// Tensors are in the device's memory. They are fp32 or int32, and the experts' loads int64.
//
// `Lanes` take a step together: a GPU's warp, or a CPU's thread alone. They have the members of
// OneLane.

#include <cmath>
#include <cstdint>
#include <cstring>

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

// A routed row's element in a matrix of the gates' shape.
template <class T = float>
PLAIT_PORTABLE T& element_of(const Tensor& by_gate, const kernel::Routing& routing, Index row) {
  return by_gate.row<T>(routing.token_of(row))[routing.expert_of(row)];
}

// Keys have the order of their numbers, in which NaN has a place too. No two of the `count` indexes
// have the same, none is 0, and the first of equal numbers has the largest.
PLAIT_PORTABLE std::uint64_t key_of(float number, std::uint32_t index, std::uint32_t count) {
  std::uint32_t bits = 0;
  memcpy(&bits, &number, sizeof bits);
  return std::uint64_t{bits >> 31 == 0 ? bits | 0x80000000U : ~bits} << 32 | (count - index);
}

// Calls visit(index) for the `chosen` largest of `count` keys, in order. Returns the last key.
template <class Lanes, class Key, class Visit>
PLAIT_PORTABLE std::uint64_t visit_largest(int chosen, std::uint32_t count, Key key, Visit visit) {
  std::uint64_t last = ~std::uint64_t{0};
  for (int choice = 0; choice < chosen; ++choice) {
    std::uint64_t best = 0;
    for (std::uint32_t index = Lanes::index(); index < count; index += Lanes::count) {
      const std::uint64_t own = key(index);
      best = own < last && own > best ? own : best;
    }
    last = Lanes::largest(best);
    visit(count - static_cast<std::uint32_t>(last));
  }
  return last;
}

// A bit for each group that a token may choose from.
template <class Lanes>
PLAIT_PORTABLE std::uint64_t choose_groups(const kernel::ChooseExperts& k, const float* ranked) {
  const Index size = k.gates.columns / k.groups;
  const auto key = [&](std::uint32_t group) {
    const float* own = ranked + group * size;
    float first = own[0], second = -INFINITY;
    for (Index e = 1; e < size; ++e) {
      second = fmaxf(second, fminf(first, own[e]));
      first = fmaxf(first, own[e]);
    }
    return key_of(first + second, group, k.groups);
  };
  std::uint64_t groups = 0;
  visit_largest<Lanes>(k.groups_per_token, k.groups, key,
                       [&](std::uint32_t group) { groups |= std::uint64_t{1} << group; });
  return groups;
}

template <class Lanes>
PLAIT_PORTABLE void choose(const kernel::ChooseExperts& k, Index token) {
  using Gate = kernel::ChooseExperts::Gate;
  const auto experts = static_cast<std::uint32_t>(k.gates.columns);
  const float* probabilities = k.probabilities.row<float>(token);
  const float* ranked = k.ranked.columns > 0 ? k.ranked.row<float>(token) : probabilities;
  const bool has_groups = k.groups_per_token < k.groups;
  const std::uint64_t groups = has_groups ? choose_groups<Lanes>(k, ranked) : 0;
  const std::uint32_t group_size = experts / k.groups;
  const auto key = [&](std::uint32_t e) {
    return has_groups && (groups >> (e / group_size) & 1) == 0 ? 0 : key_of(ranked[e], e, experts);
  };

  float sum = 0;
  const std::uint64_t last_chosen = visit_largest<Lanes>(
      k.count, experts, key, [&](std::uint32_t e) { sum += probabilities[e]; });
  const auto gate_of = [&](float probability) {
    constexpr float least = kernel::ChooseExperts::least_gate;
    const float gate = k.gate == Gate::normalized ? probability / sum : probability;
    return k.gate == Gate::one ? 1 : gate < least ? least : gate;
  };
  for (std::uint32_t e = Lanes::index(); e < experts; e += Lanes::count) {
    k.gates.row<float>(token)[e] = key(e) >= last_chosen ? gate_of(probabilities[e]) : 0;
  }
}

template <class Lanes>
PLAIT_PORTABLE void choose_backward(const kernel::ChooseExpertsBackward& k, Index token) {
  const Index experts = k.gate_gradient.columns;
  const float* gates = k.forward.gates.row<float>(token);
  const float* gradient = k.gate_gradient.row<float>(token);
  const bool normalized = k.forward.gate == kernel::ChooseExperts::Gate::normalized;
  float mean = 0;
  float sum = 0;
  for (Index e = Lanes::index(); e < experts && normalized; e += Lanes::count) {
    if (gates[e] == 0) continue;
    mean += gradient[e] * gates[e];
    sum += k.forward.probabilities.row<float>(token)[e];
  }
  mean = Lanes::sum(mean);
  sum = normalized ? Lanes::sum(sum) : 1;
  for (Index e = Lanes::index(); e < experts; e += Lanes::count) {
    k.probability_gradient.row<float>(token)[e] = gates[e] == 0 ? 0 : (gradient[e] - mean) / sum;
  }
}

template <class Lanes>
PLAIT_PORTABLE void compare_loads(const kernel::CompareLoads& k) {
  const auto* loads = k.loads.row<const std::int64_t>(0);
  const Index experts = k.loads.columns;
  std::int64_t total = 0;
  for (Index e = 0; e < experts; ++e) total += loads[e];
  for (Index e = Lanes::index(); e < experts; e += Lanes::count) {
    const std::int64_t excess = loads[e] * experts - total;
    k.out.row<float>(0)[e] = excess > 0 ? 1.0F : excess < 0 ? -1.0F : 0.0F;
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
      [&](Index token) { return k.gates.row<float>(token)[expert] != 0; }, visit);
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
      {0, k.gates.columns}, [&](Index expert) { return k.gates.row<float>(token)[expert] != 0; },
      find);
  for (Index rest = count + Lanes::index(); rest < routing.of_tokens.columns;
       rest += Lanes::count) {
    Routing::at(routing.of_tokens, token, rest) = -1;
  }
}

}  // namespace plait::routing_steps
