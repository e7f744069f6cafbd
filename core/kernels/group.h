#pragma once

// How a kernel is declared. It is an aggregate that describes one launch, and has:
//  - `name`, for profiles and printed programs;
//  - `list_operands(list)`, which hands every Tensor in it to one of list.reads(...), .writes(...),
//    .updates(...) or .sums(accumulate, ...). Leaving one out does not compile;
//  - `flops()`, if it multiplies matrices: the operations that it does not skip;
//  - `keep_tokens(count)`, if it can be cut down to its first tokens.
// A fused kernel has its `parts` in place of the last three.
//
// Unless a kernel says otherwise:
//  - activations, their gradients and weights share one type, fp32 or bf16, and sums run in fp32;
//  - parameter gradients are fp32, and are added to while `accumulate` is set;
//  - with a `grid`, what a kernel sums into is int64, and each row of its input gives one leaf;
//  - other outputs are overwritten;
//  - any matrix may have a stride above its columns, and is aligned only to its element;
//  - no kernel is launched with zero rows, and outputs do not overlap inputs.

#include <string_view>
#include <tuple>
#include <variant>

#include "core/kernels/sum_grid.h"
#include "core/tensor.h"

namespace plait::kernel {

// For `keep_tokens`.
void keep_rows(Index count, auto&... by_token) { ((by_token = by_token.first_rows(count)), ...); }

// The kernels of one header. core/kernel.h adds the groups up.
template <class... Kernels>
struct Group {
  using Variant = std::variant<Kernels...>;

  template <class... More>
  Group<Kernels..., More...> operator+(Group<More...>) const;
};

// A kernel that lists its `parts` has the effect of launching them in turn, but passes over memory
// only once.
template <class K>
concept Fused = requires { K::parts; };

// Calls `visit` on each part that is not null.
template <Fused K, class Visit>
void for_each_part(K& fused, const Visit& visit) {
  const auto visit_if_present = [&](auto& part) {
    if constexpr (requires { part.out; }) {
      if (!part.out) return;
    }
    visit(part);
  };
  std::apply([&](auto... part) { (visit_if_present(fused.*part), ...); }, K::parts);
}

}  // namespace plait::kernel
