#pragma once

#include "kernels/cpu/simd/convolution.h"
#include "kernels/cpu/simd/delta_rule.h"
#include "kernels/cpu/simd/experts.h"
#include "kernels/cpu/simd/flash_backward.h"
#include "kernels/cpu/simd/flash_forward.h"
#include "kernels/cpu/simd/grid.h"
#include "kernels/cpu/simd/loss.h"
#include "kernels/cpu/simd/matmul.h"
#include "kernels/cpu/simd/optimizer.h"
#include "kernels/cpu/simd/quantize.h"
#include "kernels/cpu/simd/rotation.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/sample.h"
#include "kernels/cpu/simd/textbook.h"

namespace plait::cpu {
namespace {

// Tries the kinds of kernel in turn. One that is no move and has no `run` does not compile.
template <std::size_t Kind = 0>
void launch(const Kernel& kernel, const Context& context) {
  if constexpr (Kind < std::variant_size_v<Kernel>) {
    using K = std::variant_alternative_t<Kind, Kernel>;
    const K* k = std::get_if<K>(&kernel);
    if (k == nullptr) return launch<Kind + 1>(kernel, context);
    if constexpr (!Move<K>) run(*k, context);
  }
}

}  // namespace
}  // namespace plait::cpu
