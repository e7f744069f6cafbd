#pragma once

#include "schedules/passes/apply.h"

namespace plait {

// Carries the parameters' placements along `axis` through the graph, and puts a RedistributeOp
// wherever a value is not placed as it is needed. Refuses what no change of placement should mend.
// Then puts an AllToAllOp before and after each operation that mixes tokens, for the context ranks.
Graph place(ScheduledGraph scheduled, Axis axis);

}  // namespace plait
