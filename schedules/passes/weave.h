#pragma once

// Weaves the forward pass of one micro-batch into the backward pass of another, so that each
// computes while the other's transfers travel. No kernel changes, nor the order within a pass.

#include <span>

#include "core/graph/stage_code.h"
#include "parallel/layout.h"
#include "schedules/planning/machine.h"

namespace plait {

// Each has been through `overlap_transfers`.
struct PassPair {
  std::span<const Step> forward;
  std::span<const Step> backward;
};

// All ranks of a stage must start their transfers in one order, though their kernels differ. So
// each works out the turns that are fastest for the `leader`, the stage's first rank, and follows
// those with its `own` steps.
Weave weave(const PassPair& own, const PassPair& leader, const Layout& layout,
            const Machine& machine);

}  // namespace plait
