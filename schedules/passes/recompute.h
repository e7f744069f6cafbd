#pragma once

#include "core/graph/stage_code.h"

namespace plait {

// Makes the backward pass rebuild what checkpointed and repeatable steps computed, each value just
// before its first use, so that the forward pass need not keep it. What it never reads is not
// rebuilt. Dropout draws the same masks again, because they are functions of their coordinates.
void recompute(StageCode& code);

// Has `recompute` make the outputs of norms and activations again. That takes little time, and
// their inputs are kept for their own backward kernels anyway.
void mark_cheap_steps_repeatable(StageCode& code);

}  // namespace plait
