#pragma once

// From our row-major products to cuBLASLt's column-major ones. A row-major matrix read as
// column-major is its transpose, so out = a b is asked for as outᵀ = bᵀ aᵀ.

#include <optional>
#include <vector>

#include "core/kernel.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda {

// A cublasLtMatrixLayout_t and its memory. Element (i, j) of batch n is at
// n * batch_stride + j * leading + i.
struct GemmMatrix {
  void* data = nullptr;
  DType type = DType::f32;
  Index rows = 0;
  Index columns = 0;
  Index leading = 0;
  Index batch_stride = 0;
  const void* scales = nullptr;  // Of fp8: for each 128 x 128 of a, and each 128 x 1 of b.

  // The largest power of two, up to 256, that divides the address of every column.
  int alignment() const;
};

// d = op(a) op(b) + bias, or d += op(a) op(b), for each batch.
struct GemmCall {
  GemmMatrix a, b, d;
  bool transpose_a = false;
  bool transpose_b = false;
  int batches = 1;
  bool accumulate = false;
  bool may_round_first = false;  // The product may be rounded to d's type before it is added.
  const void* bias = nullptr;    // One element of d's type for each of its rows.
  GemmMatrix before_gelu;        // If it has data, it gets the result, and d the result's GELU.
  bool gelu_gradient = false;  // It is read instead, and d is the result times GELU's slope there.

  // Whether it does a second kernel's work, so that the two can stand in for it.
  bool fused() const { return before_gelu.data != nullptr; }
};

// The bias, if any, must have the output's type.
GemmCall gemm_call(const kernel::Matmul& k);
GemmCall gemm_call(const kernel::ScaledMatmul& k);
// Without the diagonal.
GemmCall gemm_call(const kernel::BatchedMatmul& k);

// None unless cuBLASLt's epilogue computes this very activation, on operands that it accepts.
std::optional<GemmCall> gemm_call(const kernel::MatmulActivate& k);
std::optional<GemmCall> gemm_call(const kernel::MatmulActivateBackward& k);

// cuBLASLt rounds a product to the output's type before it adds the old output, and on its slow
// paths also before it adds the bias. Where the terms cancel, that leaves few bits.
bool library_is_precise_enough(const GemmCall& call);

// Whether GELU is faster in cuBLASLt's epilogue than in a kernel of its own.
bool gains_from_fused_gelu(const Chip& chip);

// To be run in order. For `per_key`, heads that share a key-value head add to it in turn.
std::vector<GemmCall> gemm_calls(const kernel::HeadProduct& k);

// Whether the product is in bf16, and uses each element so often that a copy of an operand, or a
// second launch, costs less than a slow kernel does.
bool is_worth_aligning(const kernel::Matmul& k);

// The fast bf16 kernels need sizes that are multiples of 8, which a vocabulary of 50,257 is not.
// This cuts such a product into remainders and a large aligned part, to be run in order. If the
// depth is cut, the last part accumulates.
std::vector<kernel::Matmul> aligned_parts(const kernel::Matmul& k);

// Whether every row starts at a multiple of 16 bytes.
bool has_aligned_rows(const Tensor& tensor);

}  // namespace plait::cuda
