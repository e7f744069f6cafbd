// Which of cuBLASLt and our own kernel does a GEMM, and in what form. cuBLASLt chooses its kernels
// from a call's whole shape, so the exact mode never uses it.

#include "kernels/cuda/dispatch.h"

#include <limits>

#include "core/error.h"
#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda {
namespace {

using kernel::Matmul;

// cuBLASLt can add to a bf16 result without rounding twice only by way of fp32 in memory, which
// moves 18 bytes an element. From this depth on, that costs less than our own product does.
Index least_depth_for_fp32(const Chip& chip) { return chip.has_wgmma ? 16384 : 1024; }

Tensor aligned_scratch(Queue& queue, const Tensor& shape, DType type) {
  return queue.scratch(type, shape.rows, round_up(shape.columns, 8))
      .slice_columns({0, shape.columns});
}

Tensor aligned_copy(Queue& queue, const Tensor& x, DType type) {
  const Tensor copy = aligned_scratch(queue, x, type);
  own::run(queue, kernel::Copy{x, copy});
  return copy;
}

// Whether cuBLASLt would round part of the sum too early: a bf16 output's old value is one part,
// and the remainder of an odd depth is another.
bool would_round_early(Matmul k) {
  k.accumulate = k.accumulate && !k.may_round_first;
  return k.out.type == DType::bf16 && aligned_parts(k).back().accumulate;
}

void multiply(Queue& queue, const GemmCall& call) {
  const bool by_library =
      !queue.is_exact() && library_is_precise_enough(call) && queue.multiply(call);
  if (!by_library) own::multiply(queue, call);
}

// In the exact mode, a gated MLP's input gradient sums over [gate | value], and each half starts a
// leaf. With an odd width the second half is not aligned for TMA, so each becomes a product of its
// own, whose operands can be aligned.
bool has_odd_periods(const Matmul& k) {
  return k.grid && !k.transpose_a && k.leaves.first == 0 && k.leaves.period < k.a.columns &&
         k.leaves.period % 8 != 0;
}

void dispatch(Queue& queue, Matmul k);

void multiply_by_periods(Queue& queue, const Matmul& k) {
  const Tensor sums = k.out.type == DType::i64 ? k.out : aligned_scratch(queue, k.out, DType::i64);
  for (Index first = 0; first < k.a.columns; first += k.leaves.period) {
    const Range terms = {first, std::min(first + k.leaves.period, k.a.columns)};
    Matmul part = k;
    part.a = k.a.slice_columns(terms);
    part.b = k.transpose_b ? k.b.slice_columns(terms) : k.b.slice_rows(terms);
    part.out = sums;
    part.accumulate = k.accumulate || first > 0;
    dispatch(queue, part);
  }
  if (sums != k.out) own::run(queue, kernel::RoundSums{sums, k.grid.steps_per_unit, k.out});
}

// Returns true if that has done the product too, and otherwise leaves b in a's type.
bool read_nf4(Queue& queue, Matmul& k, const kernel::Routing* routing = nullptr) {
  if (k.b.type != DType::nf4) return false;
  const bool is_done = k.has_few_rows(routing != nullptr ? routing->expected_of_one() : k.a.rows) &&
                       !queue.is_exact();
  if (is_done) {
    own::multiply_few_rows(queue, k, routing);
  } else {
    k.b = aligned_copy(queue, k.b, k.a.type);
  }
  return is_done;
}

void dispatch(Queue& queue, Matmul k) {
  if (read_nf4(queue, k)) return;
  const bool aligns = is_worth_aligning(k);
  if (aligns && queue.chip().has_wgmma && has_odd_periods(k)) return multiply_by_periods(queue, k);
  // A weight's rows lie side by side in its bucket, so an odd width leaves them unaligned.
  for (Tensor* x : {&k.a, &k.b}) {
    if (aligns && !has_aligned_rows(*x)) *x = aligned_copy(queue, *x, x->type);
  }

  const Tensor out = k.out;
  const Index depth = k.depth();
  const bool rounds_early = would_round_early(k);
  const bool is_own =
      k.grid || queue.is_exact() || (rounds_early && depth < least_depth_for_fp32(queue.chip()));
  const DType type = rounds_early && !is_own ? DType::f32 : out.type;
  if (type != out.type || (aligns && !has_aligned_rows(out))) {
    k.out = k.accumulate ? aligned_copy(queue, out, type) : aligned_scratch(queue, out, type);
  }
  // The epilogue reads a bias of the output's type, in aligned vectors.
  if (k.bias && (k.bias.type != type || k.bias.address % 16 != 0)) {
    k.bias = aligned_copy(queue, k.bias, type);
  }

  if (is_own) {
    own::multiply(queue, gemm_call(k), k.grid, k.leaves);
  } else {
    for (const Matmul& part : aligned_parts(k)) multiply(queue, gemm_call(part));
  }
  if (k.out != out) own::run(queue, kernel::Copy{k.out, out});
}

// cuBLASLt takes tokens in sixteens. The rows that make them up give results that nothing reads.
bool multiply_in_fp8(Queue& queue, const kernel::ScaledMatmul& k) {
  const Index rows = round_up(k.a.rows, 16);
  if (rows == k.a.rows && has_aligned_rows(k.out)) return queue.multiply(gemm_call(k));
  kernel::ScaledMatmul padded = k;
  padded.a = queue.scratch(DType::fp8, rows, k.a.columns);
  padded.a_scales = queue.scratch(DType::f32, k.a_scales.rows, rows);
  padded.out = queue.scratch(k.out.type, rows, k.out.columns);
  const Tensor out = padded.out.first_rows(k.out.rows);
  own::run(queue, kernel::Copy{k.a, padded.a.first_rows(k.a.rows)});
  own::run(queue, kernel::Copy{k.a_scales, padded.a_scales.slice_columns({0, k.a.rows})});
  if (k.accumulate) own::run(queue, kernel::Copy{k.out, out});
  if (!queue.multiply(gemm_call(padded))) return false;
  own::run(queue, kernel::Copy{out, k.out});
  return true;
}

void dispatch(Queue& queue, const kernel::ScaledMatmul& k) {
  if (library_is_precise_enough(gemm_call(k)) && multiply_in_fp8(queue, k)) return;
  Matmul wide = static_cast<const Matmul&>(k);
  wide.a = aligned_scratch(queue, k.a, DType::bf16);
  wide.b = aligned_scratch(queue, k.b, DType::bf16);
  own::widen_fp8(queue, k.left(), wide.a);
  own::widen_fp8(queue, k.right(), wide.b);
  dispatch(queue, wide);
}

void dispatch(Queue& queue, const kernel::BatchedMatmul& k) {
  // Odd sizes have to be cut, which takes a call for each matrix.
  if (!queue.is_exact() && aligned_parts(k.nth(0)).size() > 1) {
    for (Index batch = 0; batch < k.batches; ++batch) dispatch(queue, k.nth(batch));
  } else {
    multiply(queue, gemm_call(k));
  }
  if (k.diagonal != 0) own::add_to_diagonals(queue, k.out, k.diagonal);
}

void dispatch(Queue& queue, kernel::GroupedMatmul k) {
  if (read_nf4(queue, k, &k.routing)) return;
  // For a few rows, as when decoding, the copy would take longer than the product.
  const bool aligns = k.a.type == DType::bf16 && !k.transpose_a && k.routing.expected >= 128;
  if (aligns && !has_aligned_rows(k.b)) k.b = aligned_copy(queue, k.b, k.b.type);
  own::run(queue, k);
}

void dispatch(Queue& queue, kernel::HeadProduct k) {
  // Heads that share a key-value head add up in fp32, and are rounded once.
  const Tensor rounded = k.per_key;
  const bool widened = k.into == kernel::HeadProduct::Into::per_key && rounded.type != DType::f32 &&
                       k.layout.key_value_heads() < k.layout.heads;
  if (widened) k.per_key = queue.scratch(DType::f32, rounded.rows, rounded.columns);
  for (const GemmCall& call : gemm_calls(k)) multiply(queue, call);
  if (widened) own::run(queue, kernel::Copy{k.per_key, rounded});
}

void dispatch(Queue& queue, const kernel::FlashAttention& k) { enqueue_attention(queue, k); }
void dispatch(Queue& queue, const kernel::FlashAttentionBackward& k) {
  enqueue_attention(queue, k);
}

template <class Own>
void dispatch(Queue& queue, const Own& k) {
  own::run(queue, k);
}

void dispatch_parts(Queue& queue, const kernel::Fused auto& k) {
  for_each_part(k, [&](const auto& part) { dispatch(queue, part); });
}

// A product with GELU or its gradient is one call of cuBLASLt where that is faster than two
// kernels.
void multiply_with_activation(Queue& queue, const kernel::Fused auto& k) {
  const std::optional<GemmCall> call = gemm_call(k);
  const bool is_done =
      call && gains_from_fused_gelu(queue.chip()) && !queue.is_exact() && queue.multiply(*call);
  if (!is_done) dispatch_parts(queue, k);
}

void dispatch(Queue& queue, const kernel::MatmulActivate& k) { multiply_with_activation(queue, k); }
void dispatch(Queue& queue, const kernel::MatmulActivateBackward& k) {
  multiply_with_activation(queue, k);
}
// cuBLASLt's epilogue for a bias's gradient is a pass of its own, at 2 of an H100's 3 TB/s.
void dispatch(Queue& queue, const kernel::MatmulColumnSum& k) { dispatch_parts(queue, k); }

}  // namespace

void enqueue(Queue& queue, const Kernel& kernel) {
  std::visit([&](const auto& k) { dispatch(queue, k); }, kernel);
}

void check_grid(const Chip& chip, const Grid& grid) {
  if (grid.shared_bytes > chip.shared_bytes) {
    refuse(
        "A kernel needs {} bytes of shared memory, but this GPU has {}. For attention heads "
        "this wide, use attention.flash=false.",
        grid.shared_bytes, chip.shared_bytes);
  }
  if (grid.blocks < 1 || grid.blocks > std::numeric_limits<std::int32_t>::max()) {
    fail("A kernel needs {} blocks, which no GPU can launch. Use a smaller train.micro_batch.",
         grid.blocks);
  }
}

}  // namespace plait::cuda
