#pragma once

#include <algorithm>
#include <compare>
#include <functional>
#include <numeric>
#include <vector>

#include "kernels/reference/dense.h"

namespace plait::reference {

// The indexes below `count`, from the one with the largest number. NaN has a place in that order.
inline std::vector<Index> descending(Index count, const std::function<float(Index)>& number) {
  std::vector<Index> indexes(count);
  std::iota(indexes.begin(), indexes.end(), 0);
  std::ranges::stable_sort(
      indexes, [&](Index a, Index b) { return std::strong_order(number(a), number(b)) > 0; });
  return indexes;
}

// A token's experts that it may choose, from the best.
inline std::vector<Index> candidates(const kernel::ChooseExperts& k, Index token) {
  const float* ranked = (k.ranked ? k.ranked : k.probabilities).row<float>(token);
  std::vector<Index> experts = descending(k.gates.columns, [&](Index e) { return ranked[e]; });
  if (k.groups == 1) return experts;
  const Index size = k.gates.columns / k.groups;
  std::vector<Index> groups = descending(k.groups, [&](Index group) {
    const float* own = ranked + group * size;
    const std::vector<Index> best = descending(size, [&](Index e) { return own[e]; });
    return own[best[0]] + own[best[1]];
  });
  groups.resize(k.groups_per_token);
  std::erase_if(experts, [&](Index e) { return std::ranges::count(groups, e / size) == 0; });
  return experts;
}

inline void run(const kernel::CompareLoads& k) {
  const double mean =
      sum_over(k.loads.columns, [&](Index e) { return get(k.loads, 0, e); }) / k.loads.columns;
  fill(k.out, [&](Index, Index e) {
    return get(k.loads, 0, e) > mean ? 1 : get(k.loads, 0, e) < mean ? -1 : 0;
  });
}

inline void run(const kernel::ChooseExperts& k) {
  using enum kernel::ChooseExperts::Gate;
  run(kernel::Zero{k.gates});
  for (Index r = 0; r < k.gates.rows; ++r) {
    const std::vector<Index> chosen = candidates(k, r);
    const auto chosen_probability = [&](Index i) { return get(k.probabilities, r, chosen[i]); };
    const double divisor = k.gate == normalized ? sum_over(k.count, chosen_probability) : 1;
    for (Index i = 0; i < k.count; ++i) {
      const double gate = k.gate == one ? 1 : chosen_probability(i) / divisor;
      set(k.gates, r, chosen[i], std::max<double>(gate, k.least_gate));
    }
  }
}

inline void run(const kernel::ChooseExpertsBackward& k) {
  const kernel::ChooseExperts& forward = k.forward;
  fill(k.probability_gradient, [&](Index r, Index c) -> double {
    const auto if_chosen = [&](const Tensor& x, Index e) {
      return get(forward.gates, r, e) == 0 ? 0 : get(x, r, e);
    };
    if (get(forward.gates, r, c) == 0 || forward.gate != kernel::ChooseExperts::Gate::normalized) {
      return if_chosen(k.gate_gradient, c);
    }
    const Index experts = forward.gates.columns;
    const double mean = sum_over(
        experts, [&](Index e) { return if_chosen(k.gate_gradient, e) * get(forward.gates, r, e); });
    return (get(k.gate_gradient, r, c) - mean) /
           sum_over(experts, [&](Index e) { return if_chosen(forward.probabilities, e); });
  });
}

inline void run(const kernel::RouteTokens& k) {
  const kernel::Routing& routing = k.routing;
  fill(routing.of_tokens, [](Index, Index) { return -1; });
  Index row = 0;
  Index offset = 0;
  for (Index expert = 0; expert < routing.experts; ++expert) {
    for (Index token = 0, leaf_end = 0; token < k.gates.rows; ++token) {
      if (token == leaf_end) {
        set(routing.offsets, 0, offset++, row);
        leaf_end = k.leaves.end_of(token);
      }
      if (get(k.gates, token, expert) == 0) continue;
      set(routing.choices, row, 0, token);
      set(routing.choices, row, 1, expert);
      Index choice = 0;
      while (get(routing.of_tokens, token, choice) >= 0) ++choice;
      set(routing.of_tokens, token, choice, row++);
    }
  }
  set(routing.offsets, 0, offset, row);
}

inline void run(const kernel::GatherRouted& k) {
  for (Index r = 0; r < k.routing.filled(k.out.rows); ++r) {
    run(kernel::Copy{k.x.slice_row(k.routing.token_of(r)), k.out.slice_row(r)});
  }
}

inline void run(const kernel::CombineRouted& k) {
  if (!k.accumulate) run(kernel::Zero{k.out});
  const bool on_grid = k.out.type == DType::i64;
  std::vector<double> sums(k.out.size());
  const Tensor to =
      on_grid ? k.out : Tensor::at(sums.data(), DType::f64, k.out.rows, k.out.columns);
  for (Index r = 0; r < k.routing.filled(k.x.rows); ++r) {
    run(kernel::Copy{k.x.slice_row(r), to.slice_row(k.routing.token_of(r)), true});
  }
  if (!on_grid) run(kernel::Copy{to, k.out, true});
}

inline void run(const kernel::GroupedMatmul& k) {
  for (Index expert = 0; expert < k.routing.experts; ++expert) {
    const kernel::Matmul own = k.of_expert(expert);
    if (!k.grid || !k.transpose_a) {
      run(own);
      continue;
    }
    if (!k.accumulate) run(kernel::Zero{own.out});
    for (Index leaf = 0; leaf < k.routing.leaves(); ++leaf) {
      const Range rows =
          intersect(Range{k.routing.start_of(expert, leaf), k.routing.start_of(expert, leaf + 1)},
                    {0, k.a.rows});
      run(kernel::Matmul{k.a.slice_rows(rows),
                         true,
                         k.b.slice_rows(rows),
                         false,
                         {},
                         own.out,
                         true,
                         k.grid,
                         {.size = kernel::Matmul::largest_leaf}});
    }
  }
}

// The two factors of a routed row's result in one column.
struct Factors {
  Activated gate;
  Activated value;
};

inline Factors factors_of(const auto& k, Index r, Index c) {
  const double x = get(k.x, r, c);
  const double value = k.gated ? get(k.x, r, k.x.columns / 2 + c) : 1;
  const double limit = k.clamp.limit, slope = k.clamp.slope;
  if (limit == 0) return {evaluate(k.function, x), {value, 1}};
  const Activated gate = evaluate(k.function, slope * std::min(x, limit));
  return {{gate.value / slope, x > limit ? 0 : gate.derivative},
          {std::clamp(value, -limit, limit) + 1, std::abs(value) > limit ? 0.0 : 1.0}};
}

inline void run(const kernel::ActivateRouted& k) {
  for (Index r = 0; r < k.routing.filled(k.x.rows); ++r) {
    const double share = get(k.gates, k.routing.token_of(r), k.routing.expert_of(r));
    for (Index c = 0; c < k.out.columns; ++c) {
      const auto [gate, value] = factors_of(k, r, c);
      set(k.out, r, c, share * gate.value * value.value);
    }
  }
}

inline void run(const kernel::ActivateRoutedBackward& k) {
  const Index width = k.out_gradient.columns;
  for (Index r = 0; r < k.routing.filled(k.x.rows); ++r) {
    const Index token = k.routing.token_of(r);
    const Index expert = k.routing.expert_of(r);
    set(k.gate_gradient, token, expert, 0);
    add_leaves(k.gate_gradient, token, expert, k.grid, width, [&](Index c) {
      const Factors factors = factors_of(k, r, c);
      return get(k.out_gradient, r, c) * factors.gate.value * factors.value.value;
    });
    for (Index c = 0; c < width; ++c) {
      const double gradient = get(k.gates, token, expert) * get(k.out_gradient, r, c);
      const auto [gate, value] = factors_of(k, r, c);
      set(k.x_gradient, r, c, gradient * gate.derivative * value.value);
      if (k.gated) set(k.x_gradient, r, width + c, gradient * gate.value * value.derivative);
    }
  }
}

}  // namespace plait::reference
