#pragma once

// The innermost loops of every matrix product, on tiles that stay in registers.

#include "kernels/cpu/simd/vectors.h"

namespace plait::cpu {
namespace {

constexpr int tile_rows = 6;
constexpr Index tile_columns = tile_vectors * lanes;

// A product's left factor. Its elements are broadcast one by one, so any two strides will do.
struct Factor {
  const float* data;
  Index row_stride;
  Index depth_stride;

  Factor from(Index row, Index depth) const {
    return {data + row * row_stride + depth * depth_stride, row_stride, depth_stride};
  }
};

inline Factor as_factor(Matrix x) { return {x.data, x.stride, 1}; }
inline Factor as_transposed_factor(Matrix x) { return {x.data, 1, x.stride}; }

// out = a b + addend. The addend may be null, `out` itself, or a bias with a stride of 0.
struct Product {
  Factor a;
  Matrix b;
  Index depth;
  Matrix out;
  Matrix addend;
};

// What each 32 bits of a and b hold. In pairs they are two bf16 that follow each other along the
// depth, so a product has half as many steps.
enum class Terms { floats, bf16_pairs };

// sums += a b, in one chain for each element.
template <int Rows, int Vectors, Terms Kind = Terms::floats>
[[gnu::always_inline]] inline void add_products(Factor a, Matrix b, Index depth,
                                                Floats (&sums)[Rows][Vectors]) {
#pragma GCC unroll 2
  for (Index left = depth; left > 0; --left, a.data += a.depth_stride, b.data += b.stride) {
    Floats across[Vectors];
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) across[v] = load(b.data + v * lanes);
    PLAIT_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const Floats down = splat(a.data[r * a.row_stride]);
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Kind == Terms::floats ? multiply_add(down, across[v], sums[r][v])
                                           : multiply_add_pairs(down, across[v], sums[r][v]);
      }
    }
  }
}

template <int Rows, int Vectors, Terms Kind>
void multiply_tile(const Product& p, Index row, Index column) {
  Floats sums[Rows][Vectors] = {};
  add_products<Rows, Vectors, Kind>(p.a.from(row, 0), p.b.from(0, column), p.depth, sums);
  if (p.addend.data != nullptr) {
    PLAIT_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] += load(p.addend.row(row + r) + column + v * lanes);
    }
  }
  PLAIT_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) store(p.out.row(row + r) + column + v * lanes, sums[r][v]);
  }
}

using TileFunction = void (*)(const Product& p, Index row, Index column);

template <Terms Kind, int... Shape>
inline TileFunction tile_function(Index shape, std::integer_sequence<int, Shape...> /*all*/) {
  static constexpr TileFunction functions[] = {
      multiply_tile<Shape / tile_vectors + 1, Shape % tile_vectors + 1, Kind>...};
  return functions[shape];
}

// For as much of so many rows and columns as one tile covers, in whole vectors.
inline TileFunction tile_function(Index rows, Index columns, Terms terms = Terms::floats) {
  const Index vectors = divide_up(std::min(columns, tile_columns), lanes);
  const Index shape = (std::min<Index>(rows, tile_rows) - 1) * tile_vectors + vectors - 1;
  constexpr auto all = std::make_integer_sequence<int, tile_rows * tile_vectors>();
  return terms == Terms::floats ? tile_function<Terms::floats>(shape, all)
                                : tile_function<Terms::bf16_pairs>(shape, all);
}

// For operands that are in cache, and whose rows are padded to whole vectors.
inline void multiply_padded(const Product& p, Index rows, Index columns) {
  for (Index c = 0; c < columns; c += tile_columns) {
    for (Index r = 0; r < rows; r += tile_rows) tile_function(rows - r, columns - c)(p, r, c);
  }
}

// out[r, c] = the dot product of a's row r and b's row c, plus the addend's element.
template <class Weight = float>
struct Dots {
  Matrix a;
  MatrixOf<Weight> b;
  Index depth;
  Matrix out;
  Matrix addend;
};

template <int Rows, int Columns, class Weight>
void dot_tile(const Dots<Weight>& p, Index row, Index column) {
  Floats sums[Rows][Columns] = {};
  const Matrix a = p.a.from(row, 0);
  const MatrixOf<Weight> b = p.b.from(column, 0);
  for_vectors(p.depth, [&](auto part) {
    Floats weights[Columns];
    PLAIT_UNROLLED
    for (int c = 0; c < Columns; ++c) {
      __builtin_prefetch(b.row(c + Columns) + part.first);
      weights[c] = read_as_floats(part, b.row(c));
    }
    PLAIT_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const Floats x = part.read(a.row(r));
      PLAIT_UNROLLED
      for (int c = 0; c < Columns; ++c) sums[r][c] = multiply_add(x, weights[c], sums[r][c]);
    }
  });
  PLAIT_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    PLAIT_UNROLLED
    for (int c = 0; c < Columns; ++c) {
      const float addend = p.addend.data == nullptr ? 0 : p.addend.row(row + r)[column + c];
      p.out.row(row + r)[column + c] = sum_of_lanes(sums[r][c]) + addend;
    }
  }
}

template <int Columns, class Weight>
void dot_columns(const Dots<Weight>& p, Index rows, Index column) {
  constexpr void (*tiles[])(const Dots<Weight>&, Index, Index) = {
      dot_tile<1, Columns>, dot_tile<2, Columns>, dot_tile<3, Columns>, dot_tile<4, Columns>};
  for (Index r = 0; r < rows; r += 4) tiles[std::min<Index>(rows - r, 4) - 1](p, r, column);
}

// For the few rows of decoding: b streams from memory once, as it is stored.
template <class Weight = float>
void multiply_by_dots(const Dots<Weight>& p, Index rows, Index columns) {
  Index c = 0;
  for (; c + 3 <= columns; c += 3) dot_columns<3>(p, rows, c);
  for (; c < columns; ++c) dot_columns<1>(p, rows, c);
}

}  // namespace
}  // namespace plait::cpu
