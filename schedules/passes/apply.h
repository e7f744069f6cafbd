#pragma once

#include <optional>
#include <vector>

#include "core/graph/tracer.h"
#include "schedules/rules.h"

namespace plait {

// What a schedule asks of the tensor ranks for one value.
struct ValuePlan {
  bool follows_input = false;     // A weight whose columns are split as its input's turn out to be.
  bool may_gather = false;        // A weight that an `if_any` has split, and so what it computes.
  std::optional<Sync> reduce_to;  // If it turns out to be a partial sum.
  std::optional<Sync> sync_to;    // Whatever it turns out to be.
};

// A graph whose parameters are placed, and whose nodes know their stage, unit, checkpoint and
// seeding.
struct ScheduledGraph {
  Graph graph;
  std::vector<ValuePlan> plans;  // By value.
  std::vector<ModuleCall> calls;
};

// Traces `model` with the replacements that the rules make.
Trace trace_replaced(const Module& model, const ScheduleRules& rules);

// Does that, attaches the adapters, and applies the other rules. With one stage, cuts are left out.
ScheduledGraph apply_schedule(const Module& model, const ScheduleRules& rules, const Mesh& mesh,
                              int stages, Index sequence);

}  // namespace plait
