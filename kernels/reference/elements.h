#pragma once

// One element at a time of a tensor in host memory, whatever its type.

#include <cstdint>

#include "core/tensor.h"

namespace plait::reference {

inline double get(const Tensor& x, Index row, Index column) {
  switch (x.type) {
    case DType::f32: return x.row<float>(row)[column];
    case DType::f64: return x.row<double>(row)[column];
    case DType::i32: return x.row<std::int32_t>(row)[column];
    case DType::i64: return x.row<std::int64_t>(row)[column];
    case DType::f16: return f16_to_float(x.row<std::uint16_t>(row)[column]);
    case DType::fp8: return fp8_to_float(x.row<std::uint8_t>(row)[column]);
    case DType::nf4: return nf4::Row(x.row<std::uint32_t>(row), x.columns)[column];
    default: return bf16_to_float(x.row<std::uint16_t>(row)[column]);
  }
}

inline void set(const Tensor& x, Index row, Index column, double value) {
  switch (x.type) {
    case DType::f32: x.row<float>(row)[column] = static_cast<float>(value); break;
    case DType::f64: x.row<double>(row)[column] = value; break;
    case DType::i32: x.row<std::int32_t>(row)[column] = static_cast<std::int32_t>(value); break;
    case DType::i64: x.row<std::int64_t>(row)[column] = static_cast<std::int64_t>(value); break;
    case DType::fp8:
      x.row<std::uint8_t>(row)[column] = float_to_fp8(static_cast<float>(value));
      break;
    default: x.row<std::uint16_t>(row)[column] = float_to_bf16(static_cast<float>(value));
  }
}

inline void add(const Tensor& x, Index row, Index column, double value) {
  set(x, row, column, get(x, row, column) + value);
}

// An operand that is null reads as zero.
inline double get_or_zero(const Tensor& x, Index row, Index column) {
  return x ? get(x, row, column) : 0;
}

inline Index id_at(const Tensor& ids, Index index) { return ids.data<std::int32_t>()[index]; }

// Sets each element of `out` to value(row, column).
template <class Function>
void fill(const Tensor& out, const Function& value) {
  for (Index r = 0; r < out.rows; ++r) {
    for (Index c = 0; c < out.columns; ++c) set(out, r, c, value(r, c));
  }
}

// term(0) + ... + term(count - 1).
template <class Function>
double sum_over(Index count, Function term) {
  double total = 0;
  for (Index i = 0; i < count; ++i) total += term(i);
  return total;
}

}  // namespace plait::reference
