#pragma once

// The passes over a scheduled graph, which is the same for every rank.

#include <string>
#include <string_view>
#include <vector>

#include "schedules/passes/apply.h"

namespace plait {

// Divides a row of pieces into `stages` runs, none empty, and returns each run's first piece.
// The costliest run is as cheap as it can be, and the others are as even as that allows.
std::vector<int> balanced_starts(const std::vector<double>& costs, int stages);

// Makes the teacher compute the student's Graph::teacher_logits. Each of its stages joins the
// student's of that number. Its parameters are frozen, and no checkpoint has them.
void add_teacher(ScheduledGraph& student, ScheduledGraph teacher);

// An objective is traced after the model. This moves each of its nodes up to right after the last
// of the model's that it depends on, into that one's stage and recomputation. So a term on an early
// block, such as its router's balance, keeps nothing alive and sends nothing down the pipeline.
void hoist_objective(Graph& scheduled);

// Carries the parameters' placements among the tensor ranks through the graph, and puts a
// RedistributeOp wherever a value is not placed as it is needed. Refuses what no change of
// placement should mend. Then puts an AllToAllOp before and after each operation that mixes tokens,
// for the context ranks.
Graph place(ScheduledGraph scheduled);

// Adds partial sums before they are reduced, so that the ranks meet once for a whole sum:
//
//   x + dropout(reduce(a)) + (reduce(b) + bias)   becomes   x + reduce(dropout(a) + (b + bias))
//
// That is how the attention and the MLP of a parallel block come to share one all-reduce.
Graph merge_reductions(Graph placed);

// The exact mode's leaves along the features of sharded weights follow from the model alone, so
// that shards can be made to lie on them. The next four are about those.

// By value: the size of the attention heads that a weight's inputs come in, or else 0.
std::vector<Index> input_head_sizes(const Graph& traced);

// Gives each weight of `graph` the leaves that the one of its name has in `from`.
void copy_leaves(const Graph& from, Graph& graph);

// Whether a trained matrix gets tokens that are split among ranks. Its gradient has leaves of them.
bool splits_tokens_of_a_matrix(const Graph& placed);

// For a refusal of more ranks than leaves, which have up to `size` of those `terms`.
std::string describe_leaves(const Graph& graph, Index size, std::string_view terms);

}  // namespace plait
