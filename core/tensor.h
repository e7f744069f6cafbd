#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/nf4.h"
#include "core/portable.h"
#include "core/range.h"

namespace plait {

// Names a block of memory in a program that has no addresses yet.
using BufferId = std::int32_t;
constexpr BufferId no_buffer = -1;

// A view of a row-major matrix. Activations have one row per token, and vectors are one row.
// A default-constructed tensor is null, and stands for an optional operand that is absent.
//
// While a program is being compiled, `address` is an offset into `buffer`. Loading the program
// makes it an address in the device's memory, which only that device may dereference.
//
// A matrix in nf4 can be sliced only by rows.
struct Tensor {
  DType type = DType::f32;
  BufferId buffer = no_buffer;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;  // Elements from the start of one row to the next.
  std::uintptr_t address = 0;

  static Tensor at(const void* data, DType type, Index rows, Index columns) {
    return {type,
            no_buffer,
            rows,
            columns,
            row_size(type, columns),
            reinterpret_cast<std::uintptr_t>(data)};
  }
  // The stride of a contiguous matrix.
  static constexpr Index row_size(DType type, Index columns) {
    return type == DType::nf4 ? nf4::row_words(columns) : columns;
  }

  explicit operator bool() const { return columns > 0; }
  bool operator==(const Tensor&) const = default;

  Index size() const { return rows * columns; }
  bool contiguous() const { return stride == row_size(type, columns) || rows <= 1; }
  // From the first element to the last, the gaps between rows included.
  Index bytes() const {
    return rows == 0 ? 0 : ((rows - 1) * stride + row_size(type, columns)) * size_of(type);
  }

  template <class T = void>
  PLAIT_PORTABLE T* data() const {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  template <class T>
  PLAIT_PORTABLE T* row(Index index) const {
    return data<T>() + index * stride;
  }

  Tensor slice(const Region& region) const {
    const Index offset = (region.rows.begin * stride + region.columns.begin) * size_of(type);
    return {type, buffer, region.rows.size(), region.columns.size(), stride, address + offset};
  }
  Tensor slice_rows(Range range) const { return slice({range, {0, columns}}); }
  Tensor slice_row(Index row) const { return slice_rows({row, row + 1}); }
  Tensor first_rows(Index count) const { return *this ? slice_rows({0, count}) : *this; }
  Tensor slice_columns(Range range) const { return slice({{0, rows}, range}); }
  // The same elements in another shape. The tensor must be contiguous.
  Tensor reshaped(Index new_rows, Index new_columns) const {
    return {type, buffer, new_rows, new_columns, new_columns, address};
  }
};

}  // namespace plait
