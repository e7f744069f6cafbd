#pragma once

// The kernels that run on tensor cores have two forms: with Ampere's instructions, for every chip
// and operand, and with Hopper's. A product has the same bits in both.

#include "core/kernel.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

// Products of one shape. Each matrix lies so many elements after that of the product before.
struct MatmulBatch : kernel::Matmul {
  int count = 1;
  Index a_stride = 0;
  Index b_stride = 0;
  Index out_stride = 0;
};

// On tensor cores in bf16 (for attention, where it is aligned), and else in plain fp32 arithmetic.
namespace ampere {

void run(Queue& queue, const MatmulBatch& k);
void run(Queue& queue, const kernel::GroupedMatmul& k);
void run(Queue& queue, const kernel::FlashAttention& k);
void run(Queue& queue, const kernel::FlashAttentionBackward& k);

}  // namespace ampere

// These kernels are persistent: one block on each multiprocessor works through many tiles.
namespace hopper {

struct Target {
  Queue& queue;
  int multiprocessors = queue.chip().multiprocessors;
  // If a wait lasts too long, this is set to 1 and the kernel ends. Without it, the launch fails.
  std::int32_t* stalled = nullptr;
};

// Whether TMA can fetch the operands, and the kernel has that shape and those options.
bool suits(const MatmulBatch& k);
bool suits(const kernel::GroupedMatmul& k);
bool suits(const kernel::FlashAttention& k);
bool suits(const kernel::FlashAttentionBackward& k);

void run(const Target& target, const MatmulBatch& k);
void run(const Target& target, const kernel::GroupedMatmul& k);
void run(const Target& target, const kernel::FlashAttention& k);
void run(const Target& target, const kernel::FlashAttentionBackward& k);

}  // namespace hopper
}  // namespace plait::cuda::own
