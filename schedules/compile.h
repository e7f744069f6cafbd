#pragma once

// From a model and its schedule to one rank's program. Nothing here allocates device memory or
// talks to another rank, so any rank of any job can be compiled anywhere.

#include <cstdint>
#include <functional>

#include "core/graph/graph.h"
#include "parallel/layout.h"
#include "parallel/optimizer.h"
#include "parallel/program/program.h"
#include "plait/schedule.h"

namespace plait {

struct Workload {
  Module model;
  ScheduleFunction schedule;
  ScheduleOptions options;        // `stages` is taken from the layout.
  bool only_checkpoints = false;  // Leaves all other primitives of the schedule out.
  Layout layout;
  DType precision = DType::f32;

  // For training and evaluation. The last micro-batches are padded if the batch does not fill them.
  int sequence = 1;
  int global_batch = 1;
  int micro_batch = 1;
  Index loss_rows = 512;                  // The most tokens whose logits exist at once.
  bool stores_attention_dropout = false;  // As in BatchSpec.
  std::uint64_t seed = 0;
  OptimizerSettings optimizer;

  int micro_batches() const { return divide_up(global_batch, Index{layout.data} * micro_batch); }
};

// The workload with only that many micro-batches in a step.
Workload with_micro_batches(Workload workload, int micro_batches);

struct DecodingShape {
  int samples = 1;
  int prefill_tokens = 1;  // Per sample, in one run of Routine::prefill.
  int capacity = 1;        // Positions per sample. Every position that is fed must be below it.
};

// The model with its loss: traced, scheduled and placed. It is the same for every rank.
Graph training_graph(const Workload& workload);

// With the routines publish, gradients, update and evaluate.
Program compile_training(const Workload& workload, int rank);
// The same for many ranks, with what they share done once. `graph` is the workload's
// `training_graph`, and must outlive the result.
std::function<Program(int rank)> training_compiler(const Graph& graph, const Workload& workload);
// With publish and evaluate, and no optimizer state.
Program compile_evaluation(const Workload& workload, int rank);
// With publish, prefill and decode. The layout must have no pipeline.
Program compile_decoding(const Workload& workload, const DecodingShape& shape, int rank);

}  // namespace plait
