#pragma once

#include "core/kernels/group.h"

namespace plait::kernel {

// total += the sum of the squares of x, a single row. If x is fp32, `total` is one fp64, and if it
// is int64, a WideSum.
struct SquareSum {
  Tensor x;
  Tensor total;

  static constexpr std::string_view name = "square_sum";
  constexpr void list_operands(auto& list) { list.reads(x).updates(total); }
};

// PyTorch's AdamW on single fp32 rows, after scaling the gradient by
// min(1, clip_norm / (norm + 1e-6)). Does nothing if the norm is not finite. An element's result
// never depends on its place in the row, so that copies of a weight stay bit-equal.
struct AdamW {
  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float clip_norm = 0;  // 0: no clipping.
  Tensor rates;         // Three fp32: the learning rate, 1 - beta1^t and 1 - beta2^t.
  Tensor squared_norm;  // One fp64.
  Tensor gradient;
  Tensor weight;
  Tensor first_moment;
  Tensor second_moment;
  Tensor rounded_weight;  // Optional: the new weight in bf16.
  Tensor gradient_step;   // One fp32, if the gradient is int64: what 1 stands for there.

  static constexpr std::string_view name = "adamw";
  constexpr void list_operands(auto& list) {
    list.reads(rates, squared_norm, gradient, gradient_step);
    list.updates(weight, first_moment, second_moment, rounded_weight);
  }
};

// Muon's first step, on single fp32 rows: Nesterov's momentum. With the gradient clipped as in
// AdamW, momentum = (1 - beta) gradient + beta momentum. Does nothing if the norm is not finite.
struct NesterovMomentum {
  double beta = 0;
  float clip_norm = 0;
  Tensor squared_norm;
  Tensor gradient;
  Tensor momentum;
  Tensor direction;  // The same sum, with the new momentum.
  Tensor gradient_step;

  static constexpr std::string_view name = "nesterov_momentum";
  constexpr void list_operands(auto& list) {
    list.reads(squared_norm, gradient, gradient_step).updates(momentum).writes(direction);
  }
};

// out = factor * x / max(x's Frobenius norm, least_norm), for each of the `batches` matrices that
// lie one below the other. The order of a norm's sum depends on one matrix's shape alone.
struct DivideByNorm {
  Index batches = 1;
  float factor = 1;
  float least_norm = 0;
  Tensor x;  // fp32.
  Tensor out;

  static constexpr std::string_view name = "divide_by_norm";
  constexpr void list_operands(auto& list) { list.reads(x).writes(out); }
};

// Muon's last step: weight = (1 - rate * weight_decay) weight - rate * direction. Its operands are
// as in AdamW, and it too does nothing if the norm is not finite.
struct Descend {
  float weight_decay = 0;
  Tensor rates;
  Tensor squared_norm;
  Tensor direction;
  Tensor weight;
  Tensor rounded_weight;

  static constexpr std::string_view name = "descend";
  constexpr void list_operands(auto& list) {
    list.reads(rates, squared_norm, direction).updates(weight, rounded_weight);
  }
};

using OptimizerKernels = Group<SquareSum, AdamW, NesterovMomentum, DivideByNorm, Descend>;

}  // namespace plait::kernel
