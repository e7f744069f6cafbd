#pragma once

// Hopper's kernels lean on much that a compiler or a driver could get wrong. So before one is first
// used on a GPU, it must give the result of its Ampere counterpart on a small case. If it does not,
// or if it stalls, that is reported, and the counterpart runs from then on.

#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda {

// Whether the Hopper kernel that would run `k` has passed. `k` suits it.
bool passes_first_use(Queue& queue, const own::MatmulBatch& k);
bool passes_first_use(Queue& queue, const kernel::GroupedMatmul& k);
bool passes_first_use(Queue& queue, const kernel::FlashAttention& k);
bool passes_first_use(Queue& queue, const kernel::FlashAttentionBackward& k);

}  // namespace plait::cuda
