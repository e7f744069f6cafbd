#pragma once

// Kernels compute in fp32. A bf16 operand is converted a row at a time, in the worker's scratch, so
// it crosses the memory bus in 16 bits, and one kernel serves both types with the same arithmetic.

#include "kernels/cpu/simd/vectors.h"

namespace plait::cpu {
namespace {

// As float_to_bf16 does: to the nearest, and a NaN stays one.
inline void round_row(const float* x, std::uint16_t* out, Index count) {
  using Shorts = std::uint16_t __attribute__((vector_size(2 * lanes)));
  const Index whole = count / lanes * lanes;
  for (Index first = 0; first < whole; first += lanes) {
    const auto bits = load<Words>(x + first);
    const Words nearest = bits + 0x7fffU + ((bits >> 16) & 1U);
    const auto is_nan = Ints(bits & 0x7fffffffU) > 0x7f800000;
    const auto halves =
        __builtin_convertvector((is_nan ? bits | 0x400000U : nearest) >> 16, Shorts);
    std::memcpy(out + first, &halves, sizeof halves);
  }
  for (Index i = whole; i < count; ++i) out[i] = float_to_bf16(x[i]);
}

// Copies a tensor of any type into fp32, and pads each row with zeros to whole vectors.
inline void copy_padded(const Tensor& x, Matrix out) {
  with_elements(x, [&](auto from) { copy_padded(from, out, x.rows, x.columns); });
}

// The tensor itself if it is in fp32, and else its copy in `staging`.
inline Matrix as_floats(const Tensor& x, Matrix staging) {
  if (x.type == DType::f32) return matrix_of(x);
  copy_padded(x, staging);
  return staging;
}

// Where to compute `out`: in place if it is in fp32. Otherwise `round_into` must follow.
inline Matrix floats_for(const Tensor& out, Matrix staging) {
  return out.type == DType::f32 ? matrix_of(out) : staging;
}

inline void round_into(const Tensor& out, Matrix x) {
  for (Index r = 0; out.type == DType::bf16 && r < out.rows; ++r) {
    round_row(x.row(r), out.row<std::uint16_t>(r), out.columns);
  }
}

inline float element(const Tensor& x, Index r, Index c) {
  return x.type == DType::bf16 ? bf16_to_float(x.row<std::uint16_t>(r)[c]) : x.row<float>(r)[c];
}

// Rows of a kernel's operands as fp32. Those that it writes are rounded on destruction. A null
// tensor gives a null row, and `columns` are all by default.
class Staging {
 public:
  explicit Staging(const Worker& worker) : worker_(worker) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    for (int i = 0; i < count_; ++i)
      round_row(outputs_[i].floats, outputs_[i].out, outputs_[i].size);
  }

  const float* read(const Tensor& x, Index r, Range columns = all) {
    return stage(x, r, columns, Access::read);
  }
  float* write(const Tensor& x, Index r, Range columns = all) {
    return stage(x, r, columns, Access::write);
  }
  float* update(const Tensor& x, Index r) { return stage(x, r, all, Access::update); }

  // With the scratch that is left.
  Worker& worker() { return worker_; }

 private:
  static constexpr Range all = {0, std::numeric_limits<Index>::max()};

  struct Output {
    const float* floats;
    std::uint16_t* out;
    Index size;
  };

  [[gnu::always_inline]] float* stage(const Tensor& x, Index r, Range columns, Access access) {
    if (!x) return nullptr;
    if (x.type == DType::f32) return x.row<float>(r) + columns.begin;
    return stage_bf16(x.row<Bf16>(r) + columns.begin,
                      std::min(columns.end, x.columns) - columns.begin, access);
  }

  [[gnu::noinline]] float* stage_bf16(Bf16* x, Index size, Access access) {
    float* floats = worker_.take(size);
    if (access != Access::write) copy_padded(MatrixOf<Bf16>{x}, {floats}, 1, size);
    if (access != Access::read)
      outputs_[count_++] = {floats, reinterpret_cast<std::uint16_t*>(x), size};
    return floats;
  }

  Worker worker_;
  int count_ = 0;
  Output outputs_[2];  // No kernel writes more of one row.
};

}  // namespace
}  // namespace plait::cpu
