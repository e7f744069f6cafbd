#pragma once

#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

// x += value * I, for each of the square matrices that lie one below the other.
void add_to_diagonals(Queue& queue, const Tensor& x, float value);

}  // namespace plait::cuda::own
