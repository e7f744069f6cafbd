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
// Meanwhile the next strip's start is fetched.
inline void multiply_strip_on_grid(GridProduct p, Index depth, Index rows, Index columns,
                                   bool accumulate, Matrix next_a) {
  constexpr auto shapes = std::make_integer_sequence<int, tile_rows * tile_vectors>();
  for (Index c = 0; c < columns; c += tile_columns) {
    PLAIT_UNROLLED
    for (int r = 0; r < tile_rows; ++r) {
      for (Index line = 0; line < tile_columns; line += cache_line) {
        __builtin_prefetch(next_a.row(r) + c + line, 0, 2);
        __builtin_prefetch(p.out.row(r) + line + cache_line / 2 - 1, 1, 2);
        __builtin_prefetch(p.out.row(r) + line + cache_line - 1, 1, 2);
      }
    }
    const Index width = std::min(tile_columns, columns - c);
    if (accumulate && width == tile_columns) {
      add_tile(p, rows, width, shapes);
    } else {
      alignas(64) std::int64_t storage[tile_rows * tile_columns];
      PLAIT_PRAGMA(GCC unroll 64)  // Or it becomes a slow string instruction.
      for (Index i = 0; i < tile_rows * tile_columns; i += lanes / 2) {
        *reinterpret_cast<UnalignedLongs*>(storage + i) = Longs{};
      }
      const MatrixOf<std::int64_t> sums = {storage, tile_columns};
      add_tile({p.a, p.b, p.leaves, sums, p.grid}, rows, width, shapes);
      for (Index r = 0; r < rows; ++r) sum_into(sums.row(r), p.out.row(r), width, accumulate);
    }
    p.b += depth * tile_columns;
    p.out.data += tile_columns;
  }
}

}  // namespace
}  // namespace plait::cpu
