#pragma once

// Sums in floating point or on a grid, and the kernels that only the latter have.

#include <cmath>

#include "core/kernel.h"
#include "kernels/reference/elements.h"

namespace plait::reference {

inline std::int64_t steps_of(const SumGrid& grid, double leaf) {
  const double rounded = static_cast<float>(leaf);
  if (std::abs(rounded) < grid.limit) return std::llrint(rounded * grid.steps_per_unit);
  set(grid.out_of_range, 0, 0, 1);
  return 0;
}

// out[row, column] += leaf(0) + ... + leaf(count - 1).
template <class Leaf>
void add_leaves(const Tensor& out, Index row, Index column, const SumGrid& grid, Index count,
                Leaf leaf) {
  if (!grid) return add(out, row, column, sum_over(count, leaf));
  for (Index i = 0; i < count; ++i) out.row<std::int64_t>(row)[column] += steps_of(grid, leaf(i));
}

inline void add_leaf(const Tensor& out, Index row, Index column, const SumGrid& grid, double leaf) {
  add_leaves(out, row, column, grid, 1, [=](Index) { return leaf; });
}

inline void run(const kernel::AddLeaves& k) {
  for (Index r = 0; r < k.x.rows; ++r) {
    for (Index c = 0; c < k.x.columns; ++c) add_leaf(k.out, r, c, k.grid, get(k.x, r, c));
  }
}

inline void run(const kernel::RoundSums& k) {
  fill(k.out, [&](Index r, Index c) {
    return static_cast<float>(k.sums.row<std::int64_t>(r)[c]) / k.steps_per_unit;
  });
}

inline void run(const kernel::RoundTotals& k) {
  const Index losses = k.totals.columns - 1;
  const double step = get(k.gradient_step, 0, 0);
  fill(k.totals, [&](Index, Index c) -> double {
    if (get(k.sums, 0, k.sums.columns - 1) != 0) return NAN;
    if (c < losses) return get(k.sums, 0, c) / k.steps_per_unit;
    return kernel::WideSum::value_of(k.sums.data<std::int64_t>() + losses) * step * step;
  });
}

}  // namespace plait::reference
