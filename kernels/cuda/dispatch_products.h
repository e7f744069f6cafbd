#pragma once

// Which of cuBLASLt and our own kernel does a matrix product, and in what form. cuBLASLt chooses
// its kernels from a call's whole shape, so the exact mode never uses it.

#include "kernels/cuda/calls/gemm_call.h"

namespace plait::cuda {

void enqueue_product(Queue& queue, kernel::Matmul k);
void enqueue_product(Queue& queue, const kernel::BatchedMatmul& k);
void enqueue_product(Queue& queue, kernel::GroupedMatmul k);
void enqueue_product(Queue& queue, kernel::HeadProduct k);

// For a product with GELU or its gradient. False, with nothing done, unless one call of cuBLASLt
// does both, and is faster than two kernels.
bool multiply_with_epilogue(Queue& queue, const std::optional<GemmCall>& call);

}  // namespace plait::cuda
