#pragma once

#include "kernels/cuda/own/dropout.h"

namespace plait::cuda::own {

// A kernel::Sum, one vector at a time.
template <class T>
struct ResidualSum {
  Matrix<T> x, bias, residual, out;
  DropoutMask dropout;
  kernel::TokenCoordinates coordinates;

  static ResidualSum of(const kernel::Sum& k) {
    using M = Matrix<T>;
    return {
        M::of(k.x),   M::of(k.bias), M::of(k.residual), M::of(k.out), DropoutMask::of(k.dropout),
        k.coordinates};
  }

  PLAIT_DEVICE std::uint32_t kept(Index row, Index column) const {
    if (!dropout) return ~0U;
    const DropoutGenerator draw = dropout.draw();
    const Index token = coordinates.first_row + row;
    const Index sample = token / coordinates.sequence;
    const Index feature = coordinates.first_column + column;
    const auto bits = [&](Index vec) {
      return draw.kept(
          activation_bits(draw.key, draw.first_sample + sample,
                          coordinates.first_position + token - sample * coordinates.sequence, vec));
    };
    // A shard that starts inside a vector of the mask needs the next one too.
    const int shift = feature % vec_size;
    const std::uint32_t next = shift == 0 ? 0 : bits(feature / vec_size + 1);
    return (bits(feature / vec_size) | next << vec_size) >> shift;
  }

  // Returns what it stores.
  PLAIT_DEVICE Vec8<T> operator()(Index row, Index column) const {
    return from(x.load(row, column), row, column);
  }

  // For a caller that already holds x's `value`.
  PLAIT_DEVICE Vec8<T> from(const Vec8<T>& value, Index row, Index column) const {
    const Vec8<T> shift = bias.load(0, column);
    const Vec8<T> skip = residual.load(row, column);
    const std::uint32_t keep = kept(row, column);
    const auto sum =
        Vec8<T>::of([&](int i) { return skip[i] + dropout.apply(value[i] + shift[i], keep, i); });
    out.store(row, column, sum);
    return sum;
  }
};

}  // namespace plait::cuda::own
