#pragma once

// What NVIDIA's libraries are documented to do with a call, in plain loops over host memory. They
// know only the call, never the kernel that it was made from.

#include "kernels/cuda/calls/attention_call.h"
#include "kernels/cuda/calls/gemm_call.h"

namespace plait::cuda::emulator {

// Fails on sizes, leading dimensions or epilogue operands that cuBLASLt rejects. It rounds the
// product to the output's type before it adds the old output or, on unaligned rows, the bias.
void multiply_as_cublas(const GemmCall& call);

// Dropout draws from the call's seed with a generator unlike ours, as cuDNN's is.
void attend_as_cudnn(const AttentionCall& call);

}  // namespace plait::cuda::emulator
