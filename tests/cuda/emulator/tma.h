#pragma once

#include <optional>

#include "kernels/cuda/queue.h"

namespace plait::cuda::emulator {

// The emulator's own tensor map. None if the driver would refuse that tensor.
std::optional<TensorMap> encode(const BoxedTensor& tensor);

// Faults if TMA is still writing to any of those bytes of this block's shared memory.
void require_landed(const std::byte* first, Index bytes);

}  // namespace plait::cuda::emulator
