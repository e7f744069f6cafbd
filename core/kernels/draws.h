#pragma once

// Kernels that draw at random. Both give the same bits on every device.

#include <cstdint>

#include "core/kernels/group.h"

namespace plait::kernel {

// What a parameter's fresh weights are drawn from.
struct WeightDistribution {
  std::uint64_t key = 0;  // The parameter's `site_key`.
  float mean = 0;
  float deviation = 0;
  bool uniform = false;  // Within `deviation` of the mean, and not normal.
};

// A rectangle of a parameter's fresh weights, as core/fresh_weights.h defines them.
struct DrawWeights {
  WeightDistribution distribution;
  Index first_row = 0;  // Where `out` begins in the whole parameter.
  Index first_column = 0;
  Tensor out;  // fp32, or those values rounded to bf16.

  static constexpr std::string_view name = "draw_weights";
  constexpr void list_operands(auto& list) { list.writes(out); }
};

// Draws an id from each row of logits.
//
// Ids rank by their logits, and equal logits by id, the lowest first. An id's weight is
// exp((logit - largest) / temperature) in whole steps of a grid, as kernels/sampling_steps.h
// computes it, so no sum depends on its order. `top_k` and then `top_p` take the weights of the
// lower ranks away. The result is the first id at which the weights so far, in the order of ids,
// exceed the row's uniform number times their total.
//
// A logit of -infinity is never drawn. A row with NaN or +infinity, or with nothing else than
// -infinity, gives `no_id`.
struct Sample {
  static constexpr std::int32_t no_id = -1;

  double temperature = 1;  // 0 takes the first in rank.
  Index top_k = 0;         // Keeps so many ids. 0: all.
  double top_p = 1;        // Keeps the fewest of those that have this share of their weight.
  Tensor logits;           // fp32, with up to 2^26 columns.
  Tensor uniforms;         // fp64 [rows, 1], contiguous, in [0, 1).
  Tensor ids;              // int32 [rows, 1], contiguous.

  bool has_top_k() const { return top_k > 0 && top_k < logits.columns; }
  bool has_top_p() const { return top_p < 1; }

  static constexpr std::string_view name = "sample";
  constexpr void list_operands(auto& list) { list.reads(logits, uniforms).writes(ids); }
};

using DrawKernels = Group<DrawWeights, Sample>;

}  // namespace plait::kernel
