#pragma once

// From a warp's sums to a product's output: the grid, the bias, and what is already there.

#include "core/kernel.h"
#include "kernels/cuda/own/fragment.h"

namespace plait::cuda::own {

// What a product's kernel must know when it is compiled.
template <bool a_is_transposed, bool b_is_transposed, bool has_grid>
struct ProductForm {
  static constexpr bool transpose_a = a_is_transposed;
  static constexpr bool transpose_b = b_is_transposed;
  static constexpr bool on_grid = has_grid;
};

// Calls `run` with k's ProductForm.
template <class Run>
void with_product_form(const kernel::Matmul& k, Run run) {
  const auto with_transposes = [&]<bool on_grid>(std::bool_constant<on_grid>) {
    if (k.transpose_a) return run(ProductForm<true, false, on_grid>{});
    if (k.transpose_b) return run(ProductForm<false, true, on_grid>{});
    run(ProductForm<false, false, on_grid>{});
  };
  k.grid ? with_transposes(std::true_type{}) : with_transposes(std::false_type{});
}

// Where a product goes, and how. `out` may be the first of several matrices.
struct ProductOutput {
  Tensor out;
  bool accumulate;
  const void* bias;  // Of out's type, or null.
  SumGrid grid;
  float grid_step;

  static ProductOutput of(const kernel::Matmul& k) {
    return {k.out, k.accumulate, k.bias ? k.bias.data() : nullptr, k.grid,
            k.grid ? 1 / k.grid.steps_per_unit : 0};
  }
};

// The part of an output from a warp's first element on. The warp's sums may reach past its end.
struct OutputCorner {
  Index offset;  // From the output's start, in elements.
  int rows;      // These two may be 0 or less.
  int columns;
  int first_column;

  // That of (row, column) in a matrix of so many rows, which starts at `offset`.
  PLAIT_DEVICE static OutputCorner of(const ProductOutput& to, Index offset, int rows, int row,
                                      int column) {
    return {offset + row * to.out.stride + column, rows - row,
            static_cast<int>(to.out.columns) - column, column};
  }

  PLAIT_DEVICE bool has(Slot slot) const {
    return row_of_line(slot.line()) < rows && slot.column() < columns;
  }
  template <class T>
  PLAIT_DEVICE Matrix<T> in(const ProductOutput& to) const {
    return {to.out.data<T>() + offset, rows, columns, to.out.stride};
  }
};

// A warp's part of a product. On a grid, `leaf` has the current leaf, and else the whole sum.
template <int strips, int columns, bool on_grid>
class ProductSums {
 public:
  Fragment<strips, columns> leaf;

  // Adds the finished leaf to the sums on the grid. What lies outside the output may be anything.
  PLAIT_DEVICE void end_leaf(const SumGrid& grid, const OutputCorner& corner) {
    if constexpr (on_grid) {
      // If even the sum of their sizes is in range, the rounding needs no branch. Four such sums do
      // not wait for each other.
      float sizes[4] = {};
      leaf.for_each([&](float value, Slot slot) { sizes[slot.element] += fabsf(value); });
      if (!(sizes[0] + sizes[1] + (sizes[2] + sizes[3]) < grid.limit)) [[unlikely]] {
        leaf.for_each([&](float& value, Slot slot) {
          if (row_of_line(slot.line()) >= corner.rows || grid.steps(value) == 0) value = 0;
        });
      }
      leaf.for_each(
          [&](float value, Slot slot) { steps(slot) += llrintf(value * grid.steps_per_unit); });
    }
  }

  // store_bf16(matrix, sums) stores bf16, for which a kernel may have a faster way than `store`.
  template <class StoreBf16>
  PLAIT_DEVICE void finish(const ProductOutput& to, const OutputCorner& corner,
                           StoreBf16 store_bf16) {
    if (corner.rows <= 0 || corner.columns <= 0) return;
    if constexpr (on_grid) {
      if (to.out.type == DType::i64) return store_steps(to, corner);
      leaf.for_each(
          [&](float& sum, Slot slot) { sum = static_cast<float>(steps(slot)) * to.grid_step; });
    }
    if (to.out.type == DType::bf16) {
      if (!on_grid) add_terms<Bf16>(to, corner);
      store_bf16(corner.in<Bf16>(to), leaf);
    } else {
      if (!on_grid) add_terms<float>(to, corner);
      store(corner.in<float>(to), [&](Slot slot) { return leaf[slot]; });
    }
  }

  PLAIT_DEVICE void finish(const ProductOutput& to, const OutputCorner& corner) {
    finish(to, corner, [&](const Matrix<Bf16>& out, auto& sums) {
      store(out, [&](Slot slot) { return narrow<Bf16>(sums[slot]); });
    });
  }

 private:
  // Two adjacent elements, which one lane holds.
  template <class T>
  struct alignas(2 * sizeof(T)) Pair {
    T at[2];
  };

  PLAIT_DEVICE std::int64_t& steps(Slot slot) {
    return steps_[slot.strip][slot.tile][slot.element];
  }

  // Calls visit(place, slot) for each of the lane's elements that the output has. If it has all,
  // and they are aligned, it calls visit_pair(pair, first slot, second slot) instead.
  template <class T, class Visit, class VisitPair>
  PLAIT_DEVICE void for_places(const Matrix<T>& out, Visit visit, VisitPair visit_pair) {
    const auto place = [&](Slot slot) { return &out.at(row_of_line(slot.line()), slot.column()); };
    const auto offsets = reinterpret_cast<std::uintptr_t>(out.data) | out.stride * sizeof(T);
    const auto rows = static_cast<int>(out.rows), width = static_cast<int>(out.columns);
    if (rows >= strips * strip_rows && width >= columns && offsets % sizeof(Pair<T>) == 0) {
      leaf.for_each([&](float, Slot slot) {
        if (slot.element % 2 == 1) return;
        visit_pair(*reinterpret_cast<Pair<T>*>(place(slot)), slot, slot.next());
      });
    } else {
      leaf.for_each([&](float, Slot slot) {
        if (row_of_line(slot.line()) < rows && slot.column() < width) visit(*place(slot), slot);
      });
    }
  }

  template <class T, class Value>
  PLAIT_DEVICE void store(const Matrix<T>& out, Value value) {
    for_places(
        out, [&](T& place, Slot slot) { place = value(slot); },
        [&](Pair<T>& pair, Slot a, Slot b) { pair = {{value(a), value(b)}}; });
  }

  // The old output, or the bias, which is a matrix whose rows all lie in one place.
  template <class T>
  PLAIT_DEVICE void add_terms(const ProductOutput& to, const OutputCorner& corner) {
    if (!to.accumulate && to.bias == nullptr) return;
    Matrix<T> terms = corner.in<T>(to);
    if (to.bias != nullptr) {
      terms.data = static_cast<T*>(const_cast<void*>(to.bias)) + corner.first_column;
      terms.stride = 0;
    }
    const auto add = [&](T term, Slot slot) { leaf[slot] += widen(term); };
    for_places(terms, add, [&](Pair<T> pair, Slot a, Slot b) {
      add(pair.at[0], a);
      add(pair.at[1], b);
    });
  }

  // Atomic sums need not wait for the old ones, and let several blocks share a tile's depth.
  PLAIT_DEVICE void store_steps(const ProductOutput& to, const OutputCorner& corner) {
    const Matrix<std::int64_t> out = corner.in<std::int64_t>(to);
    if (!to.accumulate) return store(out, [&](Slot slot) { return steps(slot); });
    leaf.for_each([&](float, Slot slot) {
      if (!corner.has(slot)) return;
      add_atomically(&out.at(row_of_line(slot.line()), slot.column()), steps(slot));
    });
  }

  std::int64_t steps_[strips][on_grid ? columns / 8 : 1][4] = {};
};

}  // namespace plait::cuda::own
