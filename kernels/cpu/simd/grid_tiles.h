#pragma once

// The tiles of a matrix product on a grid.

#include "kernels/cpu/simd/grid.h"
#include "kernels/cpu/simd/tiles.h"

namespace plait::cpu {
namespace {

// out += a b, where b is a packed panel, one tile wide.
struct GridProduct {
  Factor a;
  float* b;
  std::span<const int> leaves;  // Their sizes, along the depth.
  MatrixOf<std::int64_t> out;
  const VectorGrid& grid;
};

// Calls visit(row, vector) for each vector of a tile.
template <int Rows, int Vectors, class Visit>
[[gnu::always_inline, gnu::flatten]] inline void for_tile(Visit visit) {
  PLAIT_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) visit(r, v);
  }
}

template <int Rows, int Vectors>
void add_tile(const GridProduct& p) {
  const VectorGrid grid = p.grid;
  const MatrixOf<std::int64_t> out = p.out;
  Index depth = 0;
  for (const int size : p.leaves) {
    Floats leaves[Rows][Vectors] = {};
    add_products(p.a.from(0, depth), {p.b + depth * tile_columns, tile_columns}, size, leaves);
    depth += size;
    Ints largest[2] = {};
    for_tile<Rows, Vectors>([&](int r, int v) {
      largest[v % 2] = VectorGrid::larger_magnitude(largest[v % 2], leaves[r][v]);
    });
    if (grid.is_quick(largest[0] > largest[1] ? largest[0] : largest[1])) [[likely]] {
      for_tile<Rows, Vectors>(
          [&](int r, int v) { grid.add_quickly(leaves[r][v], out.row(r) + v * lanes); });
      continue;
    }
    float stored[Rows][Vectors * lanes];
    for_tile<Rows, Vectors>([&](int r, int v) { store(stored[r] + v * lanes, leaves[r][v]); });
    for (int r = 0; r < Rows; ++r) p.grid.add_one_by_one(stored[r], out.row(r), Vectors * lanes);
  }
}

template <int... Shape>
inline void add_tile(const GridProduct& p, Index rows, Index columns,
                     std::integer_sequence<int, Shape...> /*all*/) {
  static constexpr void (*functions[])(const GridProduct&) = {
      add_tile<Shape / tile_vectors + 1, Shape % tile_vectors + 1>...};
  functions[(rows - 1) * tile_vectors + divide_up(columns, lanes) - 1](p);
}

// One strip of a times all the panels of a packed b, whose `depth` is the sum of the leaves.
inline void multiply_strip_on_grid(GridProduct p, Index depth, Index rows, Index columns,
                                   bool accumulate) {
  constexpr auto shapes = std::make_integer_sequence<int, tile_rows * tile_vectors>();
  for (Index c = 0; c < columns; c += tile_columns) {
    const Index width = std::min(tile_columns, columns - c);
    // A tile works in the L1 cache, so that the output has the time of all its leaves to arrive.
    alignas(64) std::int64_t sums[tile_rows][tile_columns] = {};
    for (Index r = 0; r < rows; ++r) {
      for (Index line = 0; line < width; line += cache_line / 2) {
        __builtin_prefetch(p.out.row(r) + c + line, 1, 2);
      }
    }
    add_tile({p.a, p.b + c * depth, p.leaves, {sums[0], tile_columns}, p.grid}, rows, width,
             shapes);
    for (Index r = 0; r < rows; ++r) sum_into(sums[r], p.out.row(r) + c, width, accumulate);
  }
}

}  // namespace
}  // namespace plait::cpu
