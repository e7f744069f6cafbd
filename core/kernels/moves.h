#pragma once

#include "core/kernels/group.h"

namespace plait::kernel {

// Sets every byte of `out`, of any type, to zero.
struct Zero {
  Tensor out;

  static constexpr std::string_view name = "zero";
  constexpr void list_operands(auto& list) { list.writes(out); }
};

// Copies between equal types, or converts between fp32 and bf16, or from nf4 to either.
struct Copy {
  Tensor x;
  Tensor out;
  bool accumulate = false;  // out += x, where `out` is fp32, or both are int64.

  static constexpr std::string_view name = "copy";
  constexpr void list_operands(auto& list) { list.reads(x).sums(accumulate, out); }
  void keep_tokens(Index count) { keep_rows(count, x, out); }
};

using MoveKernels = Group<Zero, Copy>;

}  // namespace plait::kernel
