#include "kernels/cuda/calls/gemm_call.h"

#include <bit>

namespace plait::cuda {
namespace {

using kernel::Matmul;

// Below this, a second launch costs more than a slow kernel does.
constexpr Index least_size_to_cut = 1024;

GemmMatrix transposed_view(const Tensor& tensor) {
  return {tensor.data(), tensor.type, tensor.columns, tensor.rows,
          std::max(tensor.stride, tensor.columns)};
}

Tensor slice_along(const Tensor& tensor, bool rows, Range range) {
  return rows ? tensor.slice_rows(range) : tensor.slice_columns(range);
}

// Splits `size` into a multiple of 8 and the rest. False if that is not worth a second launch.
struct Cut {
  Range bulk, remainder;

  explicit Cut(Index size) : bulk{0, size / 8 * 8}, remainder{bulk.end, size} {}
  explicit operator bool() const { return bulk.size() >= least_size_to_cut && !remainder.empty(); }
};

// `other` is the matrix that the epilogue accesses besides the product's output.
bool suits_gelu_epilogue(const Matmul& product, Activation function, const Tensor& other) {
  // The epilogue's tanh is an approximation, which only bf16's rounding hides.
  const bool same_function = function == Activation::gelu_tanh && product.out.type == DType::bf16;
  const bool aligned = has_aligned_rows(product.out) && has_aligned_rows(other) &&
                       product.out.columns % 8 == 0 && has_aligned_rows(product.bias);
  return same_function && aligned && !product.accumulate;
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
          .bias = k.bias ? k.bias.data() : nullptr};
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

std::optional<GemmCall> gemm_call(const kernel::MatmulColumnSum& k) {
  const Matmul& product = k.matmul;
  const bool aligned = has_aligned_rows(product.a) && has_aligned_rows(product.b) &&
                       has_aligned_rows(product.out) && k.bias.out.address % 16 == 0;
  if (!aligned || product.out.type != k.bias.out.type || aligned_parts(product).size() > 1) {
    return std::nullopt;
  }
  GemmCall call = gemm_call(product);
  call.b_sums = k.bias.out.data();
  return call;
}

// It is reported faster on Hopper, and slower on the RTX 4090 and 5090. Other chips get the
// separate kernel, whose cost is predictable.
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

std::vector<Matmul> aligned_parts(const Matmul& k) {
  const bool could_be_fast = k.a.type == DType::bf16 && has_aligned_rows(k.a) &&
                             has_aligned_rows(k.b) && has_aligned_rows(k.out);
  if (!could_be_fast) return {k};

  // Only a size along which some operand is contiguous matters.
  Matmul bulk = k, remainder = k;
  const auto divide = [&](const Cut& cut, Tensor Matmul::* operand, bool rows) {
    bulk.*operand = slice_along(k.*operand, rows, cut.bulk);
    remainder.*operand = slice_along(k.*operand, rows, cut.remainder);
  };
  if (const Cut columns(k.out.columns); columns) {
    divide(columns, &Matmul::b, k.transpose_b);
    divide(columns, &Matmul::out, false);
    if (k.bias) divide(columns, &Matmul::bias, false);
  } else if (const Cut inner(k.a.columns); !inner) {
    return {k};
  } else if (k.transpose_a) {
    divide(inner, &Matmul::a, false);
    divide(inner, &Matmul::out, true);
  } else {
    // The remainder goes first, so that the large sum is rounded only once.
    divide(inner, &Matmul::a, false);
    divide(inner, &Matmul::b, !k.transpose_b);
    bulk.bias = {};
    bulk.accumulate = true;
  }
  return {remainder, bulk};
}

}  // namespace plait::cuda
