#pragma once

#include <functional>

#include "kernels/cuda/calls/attention_plan.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda {

// Gives `attend` the call of each slice, and puts on the queue what joins their results. Gradients
// that slices share are added in fp32, in the slices' order, and so repeat exactly.
void attend_in_slices(Queue& queue, const AttentionCall& whole,
                      const std::vector<AttentionSlice>& slices,
                      const std::function<void(const AttentionCall&)>& attend);

}  // namespace plait::cuda
