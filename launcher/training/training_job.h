#pragma once

#include <optional>

#include "data/dataset/batch_reader.h"
#include "launcher/checkpoint/best.h"
#include "launcher/checkpoint/checkpointer.h"
#include "launcher/checkpoint/own_sources.h"
#include "launcher/run/run_folder.h"
#include "launcher/run/run_setup.h"
#include "launcher/scoring/reference.h"
#include "launcher/scoring/scorer.h"
#include "launcher/scoring/tasks.h"
#include "launcher/training/compute.h"
#include "launcher/training/sample_prompts.h"
#include "launcher/training/training_data.h"
#include "models/side_files.h"
#include "parallel/runtime/trainer.h"

namespace plait {

// All that a rank needs to take a run's steps. The members are set up in their order, so that what
// is cheap to refuse comes first.
struct TrainingJob {
  // Collective.
  TrainingJob(const Config& given, const Registry& registry, World& world);

  bool resumes() const { return checkpointer.resumes_at().has_value(); }
  Index tokens_per_step() const { return Index{workload.global_batch} * workload.sequence; }
  // The position in the data once `step` is done.
  Index samples_after(Index step) const {
    return start.samples + (step - start.step) * workload.global_batch;
  }
  RunSetup setup() const;
  RunRecord record() const { return record_of(config, setup(), folder->path()); }

  Model model;
  SideFiles side_files;  // Read at once, since their folder may be gone before the first save.
  Layout layout;
  std::optional<RunFolder> folder;  // The first rank has it.
  TrainingData data;
  std::vector<Task> tasks;
  SamplePrompts sample_prompts;
  CheckpointStore store;
  Checkpointer checkpointer;
  RunPosition start;
  Config config;  // With the steps that its epochs come to.
  BestCheckpoint best;
  Compute compute;
  Workload workload;
  double flops_per_token = 0;
  ReferenceScores reference;
  Executor executor;
  Trainer trainer;
  BatchReader batches;
  // These read the executor's weights.
  std::optional<Scorer> task_scorer;
  std::optional<SampleDecoder> sample_decoder;

 private:
  // The reference is scored once the program is known to fit, and before it takes its memory.
  Program compile_and_score(const Registry& registry, World& world);
};

}  // namespace plait
