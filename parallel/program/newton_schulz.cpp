// An iteration is X ← (a I + b A + c A²) X, where A = X Xᵀ. Written so, it would take three passes
// that only scale a matrix. So we complete the square, and hold Y = s X for a known number s:
//
//   G = Y Yᵀ + h I    with h = b s² / 2c
//   P = G G + d I     with d = a s⁴ / c - h²
//   Y ← P Y           after which s is s⁵ / c
//
// That is three plain products. The first s is chosen so that the last is the update's scale.

#include "parallel/program/newton_schulz.h"

#include <algorithm>
#include <cmath>

namespace plait {
namespace {

constexpr double a = 3.4445, b = -4.7750, c = 2.0315;
constexpr float least_norm = 1e-7F;
// The root mean square of AdamW's updates.
constexpr double update_size = 0.2;

}  // namespace

NewtonSchulz::NewtonSchulz(RoutineWriter& writer, Index rows, Index columns, Index batches,
                           DType precision)
    : writer_(writer),
      rows_(rows),
      batches_(batches),
      precision_(precision),
      y_(new_batch(rows, columns)) {
  scales_.back() = update_size * std::sqrt(std::max(rows, columns));
  for (int i = iterations; i > 0; --i) scales_[i - 1] = std::pow(c * scales_[i], 0.2);
}

void NewtonSchulz::load(Index first, const Tensor& matrices) const {
  const Index count = matrices.rows / rows_;
  writer_.run(kernel::DivideByNorm{count, static_cast<float>(scales_[0]), least_norm, matrices,
                                   results({first, first + count})});
}

// A tall matrix is multiplied from the other side, which is the same as transposing it.
void NewtonSchulz::iterate() {
  const bool tall = rows_ > y_.columns;
  const Index side = std::min(rows_, y_.columns);
  const auto square = [&](kernel::Matmul product, double diagonal) {
    product.out = new_batch(side, side);
    writer_.run(kernel::BatchedMatmul{product, batches_, static_cast<float>(diagonal)});
    return product.out;
  };
  for (int i = 0; i < iterations; ++i) {
    const double s2 = scales_[i] * scales_[i], h = b * s2 / (2 * c);
    const Tensor g = square({.a = y_, .transpose_a = tall, .b = y_, .transpose_b = !tall}, h);
    const Tensor p = square({.a = g, .b = g}, a * s2 * s2 / c - h * h);
    const Tensor next = new_batch(rows_, y_.columns);
    writer_.run(
        kernel::BatchedMatmul{{.a = tall ? y_ : p, .b = tall ? p : y_, .out = next}, batches_});
    y_ = next;
  }
}

Tensor NewtonSchulz::results(Range places) const {
  return y_.slice_rows({places.begin * rows_, places.end * rows_});
}

// With aligned rows.
Tensor NewtonSchulz::new_batch(Index rows, Index columns) const {
  return writer_.program()
      .allocate(Allocation::Kind::scratch, precision_, batches_ * rows, round_up(columns, 8))
      .slice_columns({0, columns});
}

}  // namespace plait
