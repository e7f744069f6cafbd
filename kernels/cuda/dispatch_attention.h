#pragma once

// The choice between cuDNN and our own kernels, for flash attention.

#include "core/kernel.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda {

void enqueue_attention(Queue& queue, const kernel::FlashAttention& k);
void enqueue_attention(Queue& queue, const kernel::FlashAttentionBackward& k);

}  // namespace plait::cuda
