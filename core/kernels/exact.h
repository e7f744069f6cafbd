#pragma once

// The ways onto a SumGrid, and off it.

#include "core/kernels/group.h"

namespace plait::kernel {

// out += x, where each element is a leaf.
struct AddLeaves {
  Tensor x;
  Tensor out;  // int64.
  SumGrid grid;

  static constexpr std::string_view name = "add_leaves";
  constexpr void list_operands(auto& list) { list.reads(x).updates(out, grid.out_of_range); }
  void keep_tokens(Index count) { keep_rows(count, x, out); }
};

// out = sums / steps_per_unit, rounded to fp32 and then to out's type.
struct RoundSums {
  Tensor sums;  // int64.
  float steps_per_unit = 1;
  Tensor out;

  static constexpr std::string_view name = "round_sums";
  constexpr void list_operands(auto& list) { list.reads(sums).writes(out); }
  void keep_tokens(Index count) { keep_rows(count, sums, out); }
};

// A sum of the squares of int64s, which takes 192 bits. In memory it has an int64 for each 32 bits,
// the lowest first, so that ranks can add theirs without carrying.
class WideSum {
 public:
  static constexpr int digits = 6;

  PLAIT_PORTABLE void add_square(std::int64_t x) {
    const auto square = static_cast<__uint128_t>(__int128_t{x} * x);
    low_ += square;
    high_ += low_ < square ? 1 : 0;
  }
  PLAIT_PORTABLE std::int64_t digit(int index) const {
    return static_cast<std::uint32_t>(index < 4 ? low_ >> (32 * index)
                                                : high_ >> (32 * (index - 4)));
  }

  // Carries first, so that the rounding does not depend on how the digits came about.
  PLAIT_PORTABLE static double value_of(const std::int64_t* stored) {
    double value = 0;
    double place = 1;
    std::int64_t carry = 0;
    for (int index = 0; index < digits; ++index, place *= 0x1p32) {
      carry += stored[index];
      value += place * static_cast<std::uint32_t>(carry);
      carry >>= 32;
    }
    return value;
  }

 private:
  __uint128_t low_ = 0;
  std::uint64_t high_ = 0;
};

// Ends a step's sums. If any leaf was out of range, all the totals are NaN.
struct RoundTotals {
  // One row of int64: each loss, a WideSum of the gradients, and a SumGrid's `out_of_range`.
  Tensor sums;
  float steps_per_unit = 1;  // Of the losses.
  Tensor gradient_step;      // As in AdamW.
  Tensor totals;             // One row of fp64: each loss, and the gradient's squared norm.

  static constexpr std::string_view name = "round_totals";
  constexpr void list_operands(auto& list) { list.reads(sums, gradient_step).writes(totals); }
};

using ExactKernels = Group<AddLeaves, RoundSums, RoundTotals>;

}  // namespace plait::kernel
