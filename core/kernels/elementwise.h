#pragma once

#include <cstdint>

#include "core/kernels/group.h"

namespace plait::kernel {

// Which mask dropout draws; see core/random.h. Kept elements are scaled by 1 / (1 - probability).
struct DropoutMask {
  float probability = 0;  // 0: no dropout, and `origin` is null.
  std::uint64_t site = 0;
  Tensor origin;  // Two int32: the step, and the micro-batch's first sample in the global batch.
};

// Where an activation lies in its whole micro-batch. Row r belongs to the sample
// origin[1] + (first_row + r) / sequence, at the position
// first_position + (first_row + r) % sequence.
struct TokenCoordinates {
  Index sequence = 1;  // The rows that each sample has.
  Index first_row = 0;
  Index first_column = 0;
  Index first_position = 0;
};

// out = residual + dropout(x + bias). Each part is optional.
struct Sum {
  Tensor x;
  Tensor bias;
  DropoutMask dropout;
  TokenCoordinates coordinates;
  Tensor residual;
  Tensor out;

  static constexpr std::string_view name = "sum";
  constexpr void list_operands(auto& list) {
    list.reads(x, bias, dropout.origin, residual).writes(out);
  }
  void keep_tokens(Index count) { keep_rows(count, x, residual, out); }
};

// out = factor * x * y, element by element.
struct Multiply {
  Tensor x;
  Tensor y;  // Optional, of x's shape.
  float factor = 1;
  Tensor out;

  static constexpr std::string_view name = "multiply";
  constexpr void list_operands(auto& list) { list.reads(x, y).writes(out); }
  void keep_tokens(Index count) { keep_rows(count, x, y, out); }
};

// Each head of `out` is the sum of a group of adjacent heads of x. They are added in fp32, from the
// last to the first, so every device gives the same bits.
struct SumHeads {
  Index head_size = 0;
  Tensor x;
  Tensor out;

  static constexpr std::string_view name = "sum_heads";
  constexpr void list_operands(auto& list) { list.reads(x).writes(out); }

  Index group() const { return x.columns / out.columns; }
};

using ElementwiseKernels = Group<Sum, Multiply, SumHeads>;

}  // namespace plait::kernel
