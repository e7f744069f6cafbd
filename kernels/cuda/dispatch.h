#pragma once

#include "core/kernel.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda {

// Puts `kernel` on `queue`: as library calls where a library takes it, else as our own kernels.
void enqueue(Queue& queue, const Kernel& kernel);

// Chooses between cuDNN and our own kernels.
void enqueue_attention(Queue& queue, const kernel::FlashAttention& k);
void enqueue_attention(Queue& queue, const kernel::FlashAttentionBackward& k);

// Whether our own kernel for it is the Hopper one, and not the Ampere one.
bool runs_on_hopper(Queue& queue, const kernel::FlashAttentionBackward& k);

// Fails unless `chip` can launch `grid`.
void check_grid(const Chip& chip, const Grid& grid);

}  // namespace plait::cuda
