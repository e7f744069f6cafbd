#pragma once

// Products in fp8 with block scales. Sizes along features are multiples of `fp8_block`.

#include <bit>

#include "core/kernels/activations.h"
#include "core/kernels/experts.h"

namespace plait::kernel {

constexpr Index fp8_block = 128;

// The least power of two that brings `largest`, a magnitude, down to `largest_fp8`. It is at least
// 2^-100, so zeros have a scale too, and any fp8 times any scale is a bf16.
constexpr float fp8_scale(float largest) {
  const std::uint32_t exponent = (std::bit_cast<std::uint32_t>(largest) + 0x1fffffU) >> 23;
  return std::bit_cast<float>((std::clamp(exponent, 35U, 255U) - 8) << 23);
}

// A quantized operand, whose rows run along a product's sum. Its scales are laid out as cuBLASLt
// takes them.
struct Fp8Matrix {
  Tensor values;
  // fp32 [columns / 128, rows], for each 1 x 128. With blocks [rows / 128, columns / 128].
  Tensor scales;
  bool has_blocks = false;  // 128 x 128 values share a scale.

  // Only for the device.
  PLAIT_PORTABLE float& scale(Index row, Index column) const {
    const Index place = has_blocks ? row / fp8_block * scales.stride + column / fp8_block
                                   : column / fp8_block * scales.stride + row;
    return scales.data<float>()[place];
  }
};

// Quantizes x for sums across its columns, down its rows, or both. `down` is transposed, and has
// 128 columns for each leaf of x's rows, of which zeros fill those that a short one leaves.
//
// An output may instead have x's type and shape, and no scales. It then gets the dequantized values
// (fake quantization), for products that have no kernel in fp8.
struct Quantize {
  Tensor x;
  Leaves leaves = {fp8_block};
  Fp8Matrix across;
  Fp8Matrix down;

  static constexpr std::string_view name = "quantize";
  constexpr void list_operands(auto& list) {
    list.reads(x).writes(across.values, across.scales, down.values, down.scales);
  }

  // Of what is quantized.
  constexpr Index columns() const {
    if (across.values.columns > 0) return across.values.columns;
    return down.values.type == DType::fp8 ? down.values.rows : down.values.columns;
  }
  constexpr Index leaf_count() const {
    return leaves.count(leaves.first + x.rows) - leaves.count(leaves.first);
  }
  constexpr Range rows_of(Index leaf) const {
    const Index begin = leaves.start_of(leaves.count(leaves.first) + leaf) - leaves.first;
    return {begin, std::min(x.rows, leaves.end_of(begin))};
  }
};

// Quantizes what an Activate would make of x, without the pass over memory between the two.
struct ActivateQuantize : Quantize {
  Activation function = Activation::silu;
  bool gated = false;

  static constexpr std::string_view name = "activate_quantize";
};

// The same for an ActivateBackward.
struct ActivateBackwardQuantize : Quantize {
  Activation function = Activation::silu;
  bool gated = false;
  Tensor out_gradient;

  static constexpr std::string_view name = "activate_backward_quantize";
  constexpr void list_operands(auto& list) { Quantize::list_operands(list.reads(out_gradient)); }
};

// For routed rows, whose leaves are each expert's rows of one of the routing's leaves. The outputs
// have x's type.
struct QuantizeRouted : Quantize {
  Routing routing;

  static constexpr std::string_view name = "quantize_routed";
  constexpr void list_operands(auto& list) {
    routing.list_operands(
        list.reads(x).updates(across.values, across.scales, down.values, down.scales));
  }
  void keep_tokens(Index count) { keep_rows(count, x, across.values, down.values); }

  PLAIT_PORTABLE Index leaf_count() const { return routing.offsets.columns - 1; }
  PLAIT_PORTABLE Range rows_of(Index leaf) const {
    return intersect(Range{routing.start_of(0, leaf), routing.start_of(0, leaf + 1)}, {0, x.rows});
  }
};

// out = a bᵀ for operands in fp8. There is no bias or grid. b has blocks, and a does not.
struct ScaledMatmul : Matmul {
  Tensor a_scales;
  Tensor b_scales;

  static constexpr std::string_view name = "scaled_matmul";
  constexpr void list_operands(auto& list) {
    Matmul::list_operands(list.reads(a_scales, b_scales));
  }

  Fp8Matrix left() const { return {a, a_scales}; }
  Fp8Matrix right() const { return {b, b_scales, /*has_blocks=*/true}; }
};

using Fp8Kernels =
    Group<Quantize, ActivateQuantize, ActivateBackwardQuantize, QuantizeRouted, ScaledMatmul>;

}  // namespace plait::kernel
