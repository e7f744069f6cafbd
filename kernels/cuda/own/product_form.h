#pragma once

#include "core/kernel.h"

namespace plait::cuda::own {

// What a product's kernel must know when it is compiled.
template <bool a_is_transposed, bool b_is_transposed, bool has_grid>
struct ProductForm {
  static constexpr bool transpose_a = a_is_transposed;
  static constexpr bool transpose_b = b_is_transposed;
  static constexpr bool on_grid = has_grid;
};

// Calls `run` with k's ProductForm.
template <class Run>
void with_product_form(const kernel::Matmul& k, Run run) {
  const auto with_transposes = [&]<bool on_grid>(std::bool_constant<on_grid>) {
    if (k.transpose_a) return run(ProductForm<true, false, on_grid>{});
    if (k.transpose_b) return run(ProductForm<false, true, on_grid>{});
    run(ProductForm<false, false, on_grid>{});
  };
  k.grid ? with_transposes(std::true_type{}) : with_transposes(std::false_type{});
}

}  // namespace plait::cuda::own
