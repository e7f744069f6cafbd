#pragma once

#include "core/kernels/draws.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

void run(Queue& queue, const kernel::DrawWeights& k);
void run(Queue& queue, const kernel::Sample& k);

}  // namespace plait::cuda::own
