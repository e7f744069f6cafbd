#pragma once

// The choice between our Hopper and our Ampere kernels. It defines what own/kernels.h declares of
// products and flash attention.

#include "kernels/cuda/first_use.h"

namespace plait::cuda {

template <class K>
bool runs_on_hopper(Queue& queue, const K& k) {
  return queue.chip().has_wgmma && own::hopper::suits(k) && passes_first_use(queue, k);
}

}  // namespace plait::cuda
