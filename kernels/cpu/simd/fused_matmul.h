#pragma once

#include "kernels/cpu/simd/activations.h"
#include "kernels/cpu/simd/quantized.h"

namespace plait::cpu {
namespace {

// A product with whatever may be fused to it. All but the product may be null.
struct FusedMatmul {
  kernel::Matmul matmul;
  kernel::Activate activate;
  kernel::ActivateBackward activate_backward;
  kernel::ColumnSum bias;
  // For an expert's weight gradient in the exact mode, whose leaves differ in length: the routed
  // row at which each starts. The product's depth starts at the row `first_term`.
  std::span<const std::int32_t> leaf_starts;
  Index first_term = 0;
  float diagonal = 0;  // As in a BatchedMatmul.
  Tensor a_scales;     // As in a ScaledMatmul.
  Tensor b_scales;

  // The types in which the operands are multiplied, once nf4 or fp8 is widened.
  DType a_type() const { return activation_type(matmul.a.type); }
  DType b_type() const {
    return matmul.b.type == DType::nf4 ? a_type() : activation_type(matmul.b.type);
  }
  // A region of an operand in that type.
  Tensor a(const Region& region, Worker& worker) const {
    return widened({matmul.a, a_scales}, region, a_type(), worker);
  }
  Tensor b(const Region& region, Worker& worker) const {
    return widened({matmul.b, b_scales, /*has_blocks=*/true}, region, b_type(), worker);
  }

  Index end_of_leaf(Index term) const {
    if (leaf_starts.empty()) return matmul.leaves.end_of(term);
    return *std::upper_bound(leaf_starts.begin(), leaf_starts.end(), first_term + term) -
           first_term;
  }
};

// The size that cuts `count` into the fewest pieces of at most `limit`, and about equal ones.
inline Index piece_size(Index count, Index limit, Index unit) {
  return round_up(divide_up(count, divide_up(count, limit)), unit);
}

// What follows a block's last term, while its `sums` are still in cache.
void finish_block(const FusedMatmul& k, const Region& block, Matrix sums, const Worker& worker) {
  const Range diagonal = k.diagonal == 0 ? Range{} : intersect(block.rows, block.columns);
  for (Index i = diagonal.begin; i < diagonal.end; ++i) {
    sums.row(i - block.rows.begin)[i - block.columns.begin] += k.diagonal;
  }
  round_into(k.matmul.out.slice(block), sums);
  for (Index r = block.rows.begin; r < block.rows.end; ++r) {
    if (k.activate.x) activate_row(k.activate, r, block.columns, worker);
    if (k.activate_backward.x) activate_row(k.activate_backward, r, block.columns, worker);
  }
}

// As an addend. Null if there is none.
inline Matrix bias_of(const kernel::Matmul& k, Range columns, Worker& worker) {
  if (!k.bias) return {};
  return {as_floats(k.bias.slice_columns(columns), {worker.take(columns.size())}).data, 0};
}

}  // namespace
}  // namespace plait::cpu
