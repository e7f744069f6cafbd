#include "kernels/cuda/calls/gemm_call.h"

#include <algorithm>
#include <array>
#include <bit>

namespace plait::cuda {
namespace {

using kernel::Matmul;

GemmMatrix transposed_view(const Tensor& tensor) {
  return {tensor.data(), tensor.type, tensor.columns, tensor.rows,
          std::max(tensor.stride, tensor.columns)};
}

Tensor slice_along(const Tensor& tensor, bool rows, Range range) {
  return rows ? tensor.slice_rows(range) : tensor.slice_columns(range);
}

// Splits one of a product's sizes into a multiple of 8 and the rest. False if that gains nothing.
struct Cut {
  Range bulk, remainder;
  bool gains;

  // A product of few rows, as in decoding, gains only along a long side.
  Cut(const Matmul& k, Index size)
      : bulk{0, size / 8 * 8},
        remainder{bulk.end, size},
        gains(!remainder.empty() && (is_worth_aligning(k) || size >= 1024)) {}
  explicit operator bool() const { return gains; }
};

bool suits_fast_kernels(const GemmCall& call) {
  return std::ranges::all_of(std::array{call.a, call.b, call.d}, [](const GemmMatrix& matrix) {
    return matrix.alignment() >= 16 && matrix.rows % 8 == 0;
  });
}

// `other` is the matrix that the epilogue accesses besides the product's output.
bool suits_gelu_epilogue(const Matmul& product, Activation function, const Tensor& other) {
  // The epilogue's tanh is an approximation, which only bf16's rounding hides.
  const bool same_function = function == Activation::gelu_tanh && product.out.type == DType::bf16;
  const bool aligned = suits_fast_kernels(gemm_call(product)) && has_aligned_rows(other) &&
                       has_aligned_rows(product.bias);
  return same_function && aligned && !product.accumulate && product.b.type == product.a.type;
}

}  // namespace

int GemmMatrix::alignment() const {
  const auto steps = static_cast<std::uintptr_t>((leading | batch_stride) * size_of(type));
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | steps | 256U);
}

bool has_aligned_rows(const Tensor& tensor) { return transposed_view(tensor).alignment() >= 16; }

GemmCall gemm_call(const Matmul& k) {
  return {.a = transposed_view(k.b),
          .b = transposed_view(k.a),
          .d = transposed_view(k.out),
          .transpose_a = k.transpose_b,
          .transpose_b = k.transpose_a,
          .accumulate = k.accumulate,
          .may_round_first = k.may_round_first,
          .bias = k.bias ? k.bias.data() : nullptr};
}

GemmCall gemm_call(const kernel::ScaledMatmul& k) {
  GemmCall call = gemm_call(static_cast<const Matmul&>(k));
  call.a.scales = k.b_scales.data();
  call.b.scales = k.a_scales.data();
  return call;
}

GemmCall gemm_call(const kernel::BatchedMatmul& k) {
  GemmCall call = gemm_call(k.nth(0));
  call.batches = static_cast<int>(k.batches);
  for (GemmMatrix* matrix : {&call.a, &call.b, &call.d}) {
    matrix->batch_stride = matrix->columns * matrix->leading;
  }
  return call;
}

std::optional<GemmCall> gemm_call(const kernel::MatmulActivate& k) {
  if (!suits_gelu_epilogue(k.matmul, k.activate.function, k.activate.out)) return std::nullopt;
  GemmCall call = gemm_call(k.matmul);
  call.before_gelu = call.d;
  call.d = transposed_view(k.activate.out);
  return call;
}

std::optional<GemmCall> gemm_call(const kernel::MatmulActivateBackward& k) {
  const kernel::ActivateBackward& gelu = k.activate;
  if (gelu.gated || !suits_gelu_epilogue(k.matmul, gelu.function, gelu.x)) return std::nullopt;
  GemmCall call = gemm_call(k.matmul);
  call.before_gelu = transposed_view(gelu.x);
  call.gelu_gradient = true;
  return call;
}

bool library_is_precise_enough(const GemmCall& call) {
  if (call.d.type == DType::f32) return true;
  if (call.accumulate) return call.may_round_first;
  return call.bias == nullptr || suits_fast_kernels(call);
}

// On an H100, GPT-2's gradient takes 3.9 ms with the epilogue, and 2.8 + 2.4 ms without. It is
// reported slower on the RTX 4090 and 5090. Other chips get the separate kernel, whose cost is
// predictable.
bool gains_from_fused_gelu(const Chip& chip) { return chip.generation == 9; }

std::vector<GemmCall> gemm_calls(const kernel::HeadProduct& k) {
  using enum kernel::HeadProduct::Into;
  const kernel::HeadLayout& layout = k.layout;
  const Index size = layout.head_size;
  // A batch has one stride, so it runs over the samples or over the heads: whichever are more.
  const bool over_heads = layout.group == 1 && layout.heads > layout.samples;
  const Index query_step = over_heads ? size : layout.queries * k.per_query.stride;
  const Index key_step = over_heads ? size : layout.keys * k.per_key.stride;
  const Index score_step = (over_heads ? 1 : layout.heads) * (layout.queries * k.scores.stride);

  std::vector<GemmCall> calls;
  for (int turn = 0; turn < (over_heads ? layout.samples : layout.heads); ++turn) {
    const Index sample = over_heads ? turn : 0;
    const int head = over_heads ? 0 : turn;
    const auto nth = [](Index n, Index extent) { return Range{0, extent}.shifted(n * extent); };
    const Tensor q = k.per_query.slice({nth(sample, layout.queries), nth(head, size)});
    const Tensor kv =
        k.per_key.slice({nth(sample, layout.keys), nth(layout.key_value_head(head), size)});
    const Tensor s = k.scores.slice_rows(nth(sample * layout.heads + head, layout.queries));

    const auto add = [&](const Matmul& product, Index a_step, Index b_step, Index out_step) {
      GemmCall& call = calls.emplace_back(gemm_call(product));
      call.batches = over_heads ? layout.heads : layout.samples;
      call.a.batch_stride = b_step;
      call.b.batch_stride = a_step;
      call.d.batch_stride = out_step;
    };
    if (k.into == scores) {
      add({.a = q, .b = kv, .transpose_b = true, .out = s}, query_step, key_step, score_step);
    } else if (k.into == per_query) {
      add({.a = s, .b = kv, .out = q}, score_step, key_step, query_step);
    } else {
      add({.a = s,
           .transpose_a = true,
           .b = q,
           .out = kv,
           .accumulate = !layout.starts_group(head)},
          score_step, query_step, key_step);
    }
  }
  return calls;
}

bool is_worth_aligning(const Matmul& k) {
  return k.a.type == DType::bf16 && std::min({k.a.rows, k.a.columns, k.out.columns}) >= 128;
}

std::vector<Matmul> aligned_parts(const Matmul& k) {
  if (k.a.type != DType::bf16 || !has_aligned_rows(k.a) || !has_aligned_rows(k.b)) return {k};

  // Only a size along which some operand is contiguous matters.
  Matmul bulk = k, remainder = k;
  const auto divide = [&](const Cut& cut, Tensor Matmul::* operand, bool rows) {
    bulk.*operand = slice_along(k.*operand, rows, cut.bulk);
    remainder.*operand = slice_along(k.*operand, rows, cut.remainder);
  };
  if (const Cut columns(k, k.out.columns); columns) {
    divide(columns, &Matmul::b, k.transpose_b);
    divide(columns, &Matmul::out, false);
    if (k.bias) divide(columns, &Matmul::bias, false);
  } else if (const Cut inner(k, k.a.columns); !inner) {
    return {k};
  } else if (k.transpose_a) {
    divide(inner, &Matmul::a, false);
    divide(inner, &Matmul::out, true);
  } else {
    divide(inner, &Matmul::a, false);
    divide(inner, &Matmul::b, !k.transpose_b);
    bulk.bias = {};
    bulk.accumulate = true;
  }
  std::vector<Matmul> parts = aligned_parts(bulk);
  parts.insert(parts.begin(), remainder);
  return parts;
}

}  // namespace plait::cuda
