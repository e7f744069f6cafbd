#pragma once

#include "core/kernels/norms.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/simt/matrix.h"

namespace plait::cuda::own {

// Whether one warp can hold a row, or a head, of a norm with this weight. Nothing else may decide
// between the two kinds of kernel, since they add in different orders.
inline bool is_short(const Tensor& weight) { return vecs_in(weight.columns) <= warp_size; }

void run_on_short_rows(Queue& queue, const kernel::SumNormalize& k);
// If the norm has a grid, `k.bias` is null. Otherwise that has none either.
void run_on_short_rows(Queue& queue, const kernel::SumNormalizeBackward& k);

}  // namespace plait::cuda::own
