#pragma once

// From a model and its schedule to one rank's program. Nothing here allocates device memory or
// talks to another rank, so any rank of any job can be compiled anywhere.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/graph/emitter.h"
#include "core/lora.h"
#include "core/ops/rewrites.h"
#include "parallel/layout.h"
#include "parallel/optimizer/settings.h"
#include "parallel/program/program.h"
#include "plait/objective.h"
#include "plait/schedule.h"
#include "schedules/planning/machine.h"

namespace plait {

// What `parity` asks of a program.
struct Inspection {
  // Keeps of the schedule only its checkpoints, and what decides which parameters are trained. In
  // the exact mode, also what decides the bits: its attention kernels and its shards' leaves.
  bool as_baseline = false;
  bool has_probes = false;
  ChoiceLog choice_log = ChoiceLog::none;
};

// It runs on the layout of its student, under a schedule of its own.
struct Teacher {
  Module model;
  ScheduleFunction schedule;
  Lora lora;
  ParameterTypes half_types;  // As in a Workload.
};

struct Workload {
  Module model;
  Objective objective = Objective::causal;
  ScheduleFunction schedule;
  ScheduleOptions options;  // `stages` is taken from the layout.
  Lora lora;
  std::optional<Teacher> teacher;  // For an objective that reads its logits.
  // The training of the same model on the same layout. If set, a program for evaluation or decoding
  // has no weights of its own, but reads that one's where they lie.
  std::shared_ptr<const Workload> lender;
  Index vocabulary = 0;  // The ids that the model must have room for. 0: not checked.
  Layout layout;
  DType precision = DType::f32;  // Of activations.
  Summation summation;  // For training and evaluation. An exact one needs a device opened for it.
  // The matrices whose values are exact in a 16-bit type. Those that are not trained may stay in
  // it.
  ParameterTypes half_types;

  // For training and evaluation. The last micro-batches are padded if the batch does not fill them.
  int sequence = 1;
  int global_batch = 1;
  int micro_batch = 1;
  bool auto_micro_batch = false;  // Planning may choose another micro-batch.
  Tuning tuning;
  // The next three decide only how fast the program is. The machine is the same for all ranks.
  Machine machine = preset_machine("cpu", {});
  std::optional<Dispatch>
      dispatch;                 // None: the fastest on that machine. `gather` allows `gather_once`.
  std::optional<bool> overlap;  // Planning chooses one if there is none. Until then it is off.
  bool has_documents = false;   // A sample may hold several, which do not see each other.
  bool counts_every_token = true;  // Otherwise the head and the loss skip those that do not count.
  Scores scores = Scores::none;    // Of an evaluation.
  Inspection inspection;
  std::uint64_t seed = 0;
  OptimizerSettings optimizer;

  // Whether transfers within a pass are hidden behind other work, at some cost in memory.
  bool overlaps() const { return overlap == true && layout.transfers_in_passes(); }
  int micro_batches() const { return divide_up(global_batch, Index{layout.data} * micro_batch); }
};

// The workload with only that many micro-batches in a step.
Workload with_micro_batches(Workload workload, int micro_batches);

// The workload with those `scores`, and a batch that suits a single pass over some samples.
Workload for_scoring(Workload workload, Scores scores);

// What the adapters, and the schedule's `replace` and `freeze`, make of a model. No layout changes
// it.
struct ScheduledModel {
  std::vector<Parameter> parameters;
  // The path at which `replace` makes the model compute something else. Empty if it only changes
  // how, as in choosing an attention kernel.
  std::string replaced_module;
  bool is_causal = true;   // No token's logits depend on a later token.
  Index max_sequence = 0;  // What its tables of positions have room for. 0: it has none.
  std::vector<std::string> adaptable_weights;  // Those that have no adapter yet, and could.
  bool needs_teacher = false;                  // The objective does.
  Index references = 0;                        // The values that it needs under a reference.
};

ScheduledModel scheduled_model(const Workload& workload);

// The model with its loss: traced, scheduled and placed. It is the same for every rank.
Graph training_graph(const Workload& workload);

// With the routines publish, gradients, update and evaluate.
Program compile_training(const Workload& workload, int rank);
// The same for looking at many ranks: what they share is done once, and Program::parameters is left
// out. `graph` is the workload's `training_graph`, and must outlive the result.
std::function<Program(int rank)> training_compiler(const Graph& graph, const Workload& workload);
// With publish and evaluate, and no optimizer state.
Program compile_evaluation(const Workload& workload, int rank);

// `borrowed`: those of a program that the same function has compiled for another shape or length.
enum class WeightsFrom { workload, borrowed };

// With publish, prefill and decode. The layout must have no pipeline.
Program compile_decoding(const Workload& workload, const DecodingShape& shape, int rank,
                         WeightsFrom weights = WeightsFrom::workload);
// With publish, and a `decode` that gives the logits of one whole sample. It has no pipeline
// either.
Program compile_logits(const Workload& workload, int rank,
                       WeightsFrom weights = WeightsFrom::workload);

}  // namespace plait
