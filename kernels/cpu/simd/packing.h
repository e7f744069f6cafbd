#pragma once

// Lays a product's operands out as its tiles read them.

#include "kernels/cpu/simd/fused_matmul.h"
#include "kernels/cpu/simd/tiles.h"

namespace plait::cpu {
namespace {

// A tile's steps through this depth: one for each float, or for each pair of bf16.
constexpr Index steps_in(Index depth, Terms terms) {
  return terms == Terms::floats ? depth : divide_up(depth, 2);
}

// For an x whose rows run along the depth. An odd one's last pair ends in a zero.
inline void copy_terms_across(const Tensor& x, Matrix out, Terms terms) {
  if (terms == Terms::floats) return copy_padded(x, out);
  for (Index r = 0; r < x.rows; ++r) {
    out.row(r)[(x.columns - 1) / 2] = 0;
    std::memcpy(out.row(r), x.row<Bf16>(r), x.columns * sizeof(Bf16));
  }
}

// For an x whose columns run along the depth. Pads each row of `out` with zeros to whole vectors.
inline void copy_terms_down(const Tensor& x, Matrix out, Terms terms) {
  if (terms == Terms::floats) return copy_padded(x, out);
  for (Index d = 0; d < x.rows; d += 2) {
    const Bf16* first = x.row<Bf16>(d);
    const Bf16* second = d + 1 < x.rows ? x.row<Bf16>(d + 1) : nullptr;
    for_vectors(x.columns, [=, to = out.row(d / 2)](auto part) {
      const Words high = second == nullptr ? Words{} : Words(part.read_converted(second));
      store(to + part.first, Floats(high | Words(part.read_converted(first)) >> 16));
    });
  }
}

// Null unless the terms along x's rows can be read where they lie.
inline Matrix terms_in_place(const Tensor& x, Terms terms) {
  if (terms == Terms::floats) return x.type == DType::f32 ? matrix_of(x) : Matrix{};
  const bool are_whole = x.columns % 2 == 0 && x.stride % 2 == 0 && x.address % sizeof(float) == 0;
  return are_whole ? Matrix{x.data<float>(), x.stride / 2} : Matrix{};
}

inline Matrix terms_across(const Tensor& x, Terms terms, Matrix staging) {
  if (const Matrix in_place = terms_in_place(x, terms); in_place.data != nullptr) return in_place;
  copy_terms_across(x, staging, terms);
  return staging;
}

// Lays out `columns` of b as panels one tile wide, each contiguous in the order it is read. Zeros
// make their steps a multiple of `unit`.
void pack_b(const FusedMatmul& k, Range depths, Range columns, Terms terms, float* packed,
            Worker worker, Index unit = 1) {
  const Index steps = steps_in(depths.size(), terms);
  const Index height = round_up(steps, unit);
  const auto panel = [&](Index c) { return Matrix{packed + c * height, tile_columns}; };
  for (Index c = 0; c < columns.size(); c += tile_columns) {
    std::fill(panel(c).row(steps), panel(c).row(height), 0.0F);
  }
  const auto of_panel = [&](Index c) {
    return intersect(Range{c, c + tile_columns}.shifted(columns.begin), columns);
  };
  if (k.matmul.transpose_b) {
    const Matrix staging = take_matrix(worker, tile_columns, round_up(steps, 32) + cache_line);
    for (Index c = 0; c < columns.size(); c += tile_columns) {
      Worker scratch = worker;
      const Tensor rows = k.b({of_panel(c), depths}, scratch);
      transpose_padded(terms_across(rows, terms, staging), panel(c), rows.rows, steps);
    }
    return;
  }
  constexpr Index together = 8;
  for (Index d = 0; d < depths.size(); d += together) {
    Worker scratch = worker;
    const Tensor rows =
        k.b({intersect(Range{d, d + together}.shifted(depths.begin), depths), columns}, scratch);
    for (Index c = 0; c < columns.size(); c += tile_columns) {
      copy_terms_down(rows.slice_columns(of_panel(c).shifted(-columns.begin)),
                      panel(c).from(steps_in(d, terms), 0), terms);
    }
  }
}

// A bias's gradient in some `rows` of the output, summed from a transposed a while that is being
// read anyway. Of the blocks in those rows, the first does it.
class BiasSums {
 public:
  BiasSums(const kernel::ColumnSum& k, const Region& block, Worker& worker)
      : k_(k),
        rows_(block.rows),
        sums_(k.out && block.columns.begin == 0 ? take_zeros(worker, rows_.size()) : nullptr),
        worker_(worker) {}

  void add(Range depths) const {
    for (Index d = depths.begin; sums_ != nullptr && d < depths.end; ++d) {
      add_row(Staging(worker_).read(k_.x, d, rows_), sums_, rows_.size());
    }
  }

  void store() const {
    if (sums_ == nullptr) return;
    sum_into(sums_, k_.out.data<float>() + rows_.begin, rows_.size(), k_.accumulate);
  }

 private:
  const kernel::ColumnSum& k_;
  Range rows_;
  float* sums_;
  Worker worker_;
};

// Lays out `rows` of a transposed a as strips one tile high. `staging` has room for eight lines.
void pack_a(const Tensor& a, Range rows, Range depths, Terms terms, float* packed,
            const BiasSums& bias, Matrix staging) {
  const Index together = terms == Terms::floats ? 8 : 16;
  const Index steps = steps_in(depths.size(), terms);
  for (Index d = 0; d < depths.size(); d += together) {
    const Range some = intersect(Range{d, d + together}.shifted(depths.begin), depths);
    bias.add(some);
    const Tensor stored = a.slice({some, rows});
    if (a.type != DType::f32) copy_terms_down(stored, staging, terms);
    const Matrix lines = floats_for(stored, staging);
    const Index count = steps_in(some.size(), terms);
    for (Index r = 0; r < rows.size(); r += tile_rows) {
      const Index height = std::min<Index>(tile_rows, rows.size() - r);
      float* to = packed + r * steps + steps_in(d, terms) * tile_rows;
      for (Index line = 0; line < count; ++line, to += tile_rows) {
        const float* from = lines.row(line) + r;
        if (height == tile_rows) {
          std::memcpy(to, from, tile_rows * sizeof(float));
        } else {
          for (Index i = 0; i < height; ++i) to[i] = from[i];
        }
      }
    }
  }
}

}  // namespace
}  // namespace plait::cpu
