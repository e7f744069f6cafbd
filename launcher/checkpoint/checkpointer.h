#pragma once

#include <optional>
#include <string>

#include "launcher/checkpoint/data_position.h"
#include "launcher/checkpoint/store.h"
#include "launcher/training/training_data.h"
#include "parallel/runtime/trainer.h"

namespace plait {

// How far a run has come.
struct RunPosition {
  Index step = 0;     // Completed steps.
  Index samples = 0;  // Samples that they took from the present data.
};

// Decides whether and where a run goes on from its newest checkpoint, on any layout.
class Checkpointer {
 public:
  // Collective. Finds that checkpoint. Refuses one of another model or other data, unless the
  // config allows it, and ranks whose models or data differ. Changes nothing.
  Checkpointer(const ModelSpec& given, const Model& model, const DataSpec& data_spec,
               const TrainingData& data, const OptimizerSettings& optimizer,
               const Registry& registry, ProcessGroup& world, CheckpointStore& store);

  // Empty if there is no checkpoint.
  const std::optional<RunPosition>& resumes_at() const { return resumes_at_; }
  // What that checkpoint says that the run began from.
  const std::optional<Origin>& origin() const { return origin_; }
  // The data, with each source set to go on from there.
  const Blend& data() const { return position_.data(); }
  // Of the weights that the run starts or goes on from.
  const ParameterTypes& half_types() const { return description_.half_types; }
  // Lines, each with its end, on what changes when the run goes on.
  const std::string& notes() const { return notes_; }
  // Collective. Loads the checkpoint.
  void restore(Trainer& trainer);
  // Collective. Loads the weights of any of the run's checkpoints.
  void load_weights(const Checkpoint& saved, Trainer& trainer) const;

  // What a checkpoint at `position` says of the run.
  CheckpointInfo info_at(const RunPosition& position, const Trainer& trainer) const;

 private:
  void check_model(const NetworkSpec& spec, const Network& network, ModelConfig saved);
  void check_replacement(const NetworkSpec& spec, const Network& network,
                         const std::string& saved) const;
  void check_lora(const NetworkSpec& spec, const std::optional<TrainedLora>& saved) const;
  void check_weights(const Network& network) const;
  void check_slots(const Network& network);

  ModelDescription description_;
  std::optional<Origin> origin_;  // The first rank's goes into the index.
  ParameterReader base_weights_;  // Of those that no checkpoint holds.
  OptimizerSettings optimizer_;
  DataPosition position_;
  std::optional<Checkpoint> newest_;
  std::string newest_name_;
  std::optional<RunPosition> resumes_at_;
  std::string notes_;
};

}  // namespace plait
