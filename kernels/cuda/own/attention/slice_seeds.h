#pragma once

#include <cstdint>

#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

// Aligned as cuDNN wants every tensor.
struct alignas(16) Seed {
  std::uint64_t bits;
};

// `count` unrelated seeds, drawn from the one at `seed`. All are in device memory.
Seed* slice_seeds(Queue& queue, const void* seed, Index count);

}  // namespace plait::cuda::own
