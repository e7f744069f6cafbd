#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "launcher/checkpoint/data_position.h"
#include "launcher/checkpoint/store.h"
#include "launcher/config/config.h"
#include "launcher/model/model.h"
#include "launcher/registry.h"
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
  Checkpointer(const Config& config, const Registry& registry, const Model& model,
               const Blend& data, ProcessGroup& world, CheckpointStore& store);

  // Empty if there is no checkpoint.
  const std::optional<RunPosition>& resumes_at() const { return resumes_at_; }
  // The data, with each source set to go on from there.
  const Blend& data() const { return position_.data(); }
  // Of the weights that the run starts or goes on from.
  const ParameterTypes& narrow_types() const { return description_.narrow_types; }
  // Lines, each with its end, on what changes when the run goes on.
  const std::string& notes() const { return notes_; }
  // Collective. Loads the checkpoint.
  void restore(Trainer& trainer);
  // Collective. Loads the weights of any of the run's checkpoints.
  void load_weights(const Checkpoint& saved, Trainer& trainer) const;

  // What a checkpoint at `position` says of the run.
  CheckpointInfo info_at(const RunPosition& position, const Trainer& trainer) const;

 private:
  void check_model(const Config& config, const Model& model, ModelConfig saved);
  void check_replacement(const Config& config, const Model& model, const std::string& saved) const;
  void check_lora(const Config& config, const std::optional<TrainedLora>& saved) const;
  void check_weights(const Model& model) const;
  void check_slots(const Model& model);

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
