// Weights in nf4, and quantizing and multiplying in fp8.

#include <cmath>

#include <fmt/format.h>

#include "core/quantize.h"
#include "kernels/check/builder.h"

namespace plait::check {
namespace {

using namespace kernel;

void add_nf4_products(CaseBuilder& b) {
  const auto product = [&](Index rows, Index inputs, Index outputs, bool is_forward) {
    const Index depth = is_forward ? inputs : outputs;
    return Matmul{.a = b.input(rows, depth),
                  .b = b.quantized(outputs, inputs),
                  .transpose_b = is_forward,
                  .out = b.input(rows, is_forward ? outputs : inputs)};
  };
  b.add("nf4", Copy{b.quantized(19, b.width(1101)), b.output(19, b.width(1101))}).tolerance = 0;
  for (const int rows : {1, 3, 9, 37}) {
    Matmul k = product(rows, b.width(301), b.width(21), /*is_forward=*/true);
    k.accumulate = rows == 3;
    if (rows == 1) k.bias = b.input(1, k.out.columns);
    b.add_rounding(fmt::format("nf4,{}_rows", rows), k);
  }
  b.add("nf4,input_gradient", product(7, b.width(203), b.width(19), /*is_forward=*/false));
  for (const bool is_forward : {true, false}) {
    const std::string form = is_forward ? "forward" : "input_gradient";
    b.add("nf4,large," + form, product(19, b.width(1101), b.width(277), is_forward)).large = true;
    Matmul k = product(7, b.width(203), b.width(37), is_forward);
    k.grid = b.grid(0x1p40F);
    k.leaves = {.size = 29};
    b.add("nf4,grid," + form, k);
  }
}

KernelCase& add_in_fp8(CaseBuilder& b, std::string_view options, const Kernel& kernel) {
  KernelCase& added = b.add(options, kernel);
  added.type = DType::fp8;
  return added;
}

Fp8Matrix fp8_matrix(CaseBuilder& b, Index rows, Index columns, bool has_blocks, bool is_filled) {
  const CaseBuilder::Values scale = [&](Index, Index) {
    return std::exp2(std::round(4 * b.draw()));
  };
  const auto scales = [&](Index height, Index width) {
    return b.aligned(DType::f32, height, width, is_filled ? scale : nullptr);
  };
  const Index depth = columns / fp8_block;
  return {b.aligned(DType::fp8, rows, columns, is_filled ? b.uniform(largest_fp8) : nullptr),
          has_blocks ? scales(rows / fp8_block, round_up(depth, 4)).slice_columns({0, depth})
                     : scales(depth, rows),
          has_blocks};
}

// With both outputs, for `columns` of what is quantized.
Quantize quantize(CaseBuilder& b, const Tensor& x, Index columns, Leaves leaves,
                  bool down_has_blocks) {
  Quantize k{x, leaves, fp8_matrix(b, x.rows, columns, false, /*is_filled=*/false)};
  k.down = fp8_matrix(b, columns, k.leaf_count() * fp8_block, down_has_blocks, /*is_filled=*/false);
  return k;
}

// Magnitudes of many sizes, a row and a column of zeros, and the two at which a scale doubles.
Tensor spread(CaseBuilder& b, Index rows, Index columns) {
  return b.matrix(DType::bf16, rows, columns, [&](Index r, Index c) -> double {
    if (r == 1 || c == 2) return 0;
    if (r == 3 || r == 4)
      return c % 5 == 0 ? 448 + 2 * (r - 3) : 16 * std::round(20 * b.draw()) + 8;
    return b.draw() * std::exp2(r % 7 * 3 - c % 11 * 2 - (r == 5 ? 110 : 20));
  });
}

void add_quantizing(CaseBuilder& b) {
  const Leaves samples = {.size = fp8_block, .period = 150, .first = fp8_block};
  for (const bool has_blocks : {false, true}) {
    add_in_fp8(b, has_blocks ? "input" : "gradient",
               quantize(b, spread(b, 201, 256), 256, samples, has_blocks))
        .tolerance = 0;
  }
  const Tensor broken = b.matrix(DType::bf16, 3, fp8_block, [&](Index r, Index c) -> double {
    return c != 9 || r == 2 ? b.draw() : r == 0 ? NAN : -HUGE_VAL;
  });
  add_in_fp8(b, "not_finite", quantize(b, broken, fp8_block, {fp8_block}, false)).tolerance = 0;
  add_in_fp8(b, "weight",
             Quantize{.x = spread(b, 256, 128), .across = fp8_matrix(b, 256, 128, true, false)})
      .tolerance = 0;
  add_in_fp8(b, "transposed_weight",
             Quantize{.x = spread(b, 128, 256), .down = fp8_matrix(b, 256, 128, true, false)})
      .tolerance = 0;
  add_in_fp8(b, "rounded_weight",
             Quantize{.x = spread(b, 128, 256), .across = {b.output(128, 256), {}, true}})
      .tolerance = 0;

  for (const bool gated : {false, true}) {
    const Activation function = gated ? Activation::silu : Activation::gelu_tanh;
    const Index inputs = gated ? 512 : 256;
    add_in_fp8(
        b, gated ? "gated" : "plain",
        ActivateQuantize{quantize(b, b.input(41, inputs, 3), 256, samples, true), function, gated});
    add_in_fp8(b, gated ? "gated" : "plain",
               ActivateBackwardQuantize{quantize(b, b.input(41, inputs, 3), inputs, samples, false),
                                        function, gated, b.input(41, 256)});
  }
}

void add_fp8_products(CaseBuilder& b) {
  for (const auto& [name, rows, type, accumulate] : {std::tuple{"forward", 16, DType::bf16, false},
                                                     {"odd_tokens", 5, DType::bf16, false},
                                                     {"after_adapters", 7, DType::bf16, true},
                                                     {"weight_gradient", 32, DType::f32, true}}) {
    const Fp8Matrix left = fp8_matrix(b, rows, 384, /*has_blocks=*/false, /*is_filled=*/true);
    const Fp8Matrix right = fp8_matrix(b, 256, 384, /*has_blocks=*/true, /*is_filled=*/true);
    const Matmul product{.a = left.values,
                         .b = right.values,
                         .transpose_b = true,
                         .out = b.matrix(type, rows, 256, b.uniform(1e7)),
                         .accumulate = accumulate,
                         .may_round_first = true};
    // Hopper's tensor cores add fp8's products with 14 bits.
    add_in_fp8(b, name, ScaledMatmul{product, left.scales, right.scales}).tolerance =
        accumulate && type == DType::bf16 ? 0x1p-7 : 1e-3;
  }
}

}  // namespace

Tensor CaseBuilder::quantized(Index rows, Index columns) {
  std::vector<float> values(rows * columns);
  for (Index i = 0; i < rows * columns; ++i) values[i] = draw() / (1 + i / 50 % 4);
  const Parameter whole{.rows = rows, .columns = columns, .stored_order = {{{0, rows}}}};
  const std::vector<std::uint32_t> words = quantize_to_nf4(
      [&](const Parameter&, const Region& region, std::span<float> out) {
        std::copy_n(&values[region.rows.begin * columns], out.size(), out.begin());
      },
      whole, whole.whole());
  Tensor x = contiguous(DType::i32, rows, nf4::row_words(columns), [&](Index r, Index c) {
    return static_cast<std::int32_t>(words[r * nf4::row_words(columns) + c]);
  });
  x.type = DType::nf4;
  x.columns = columns;
  return x;
}

void add_narrow_cases(CaseBuilder& b) {
  add_nf4_products(b);
  if (b.type() != DType::bf16) return;
  add_quantizing(b);
  add_fp8_products(b);
}

}  // namespace plait::check
