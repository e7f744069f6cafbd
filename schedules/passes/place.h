#pragma once

#include "schedules/passes/apply.h"

namespace plait {

// Carries the parameters' placements along `axis` through the graph, and puts a RedistributeOp
// wherever a value is not placed as it is needed. Refuses what no change of placement should mend.
Graph place(ScheduledGraph scheduled, Axis axis);

}  // namespace plait
