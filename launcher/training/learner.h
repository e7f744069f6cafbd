#pragma once

#include <optional>

#include "data/dataset/samples.h"
#include "launcher/config/config.h"
#include "launcher/model/model.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/trainer.h"
#include "schedules/compile.h"

namespace plait {

struct TrainingData {
  Samples train;
  std::optional<Samples> validation;
  Corpus corpus;
};

// Opens the config's data, and tokenizes what has not been yet.
TrainingData open_training_data(const Config& config, const Model& model, World& world);

// The same for the validation data, which the config must name. The training data is opened only
// if that is a fraction of it.
Samples open_validation_data(const Config& config, const Model& model, World& world);

struct ValidationResult {
  double loss = 0;  // The mean over the tokens.
  Index tokens = 0;
};

// Collective. Runs every sample once through a training or evaluation program.
ValidationResult validate(Trainer& trainer, const Samples& samples, Index global_batch);

// A training program on its device, with the samples that it learns from. Its weights are loaded
// apart, with `load_state`.
class Learner {
 public:
  // Collective.
  Learner(Program program, const Workload& workload, Device& device, ProcessGroup& world,
          const Samples& samples);

  // Collective. Trains on the global batch that starts `position` samples into the data.
  StepResult step(Index step, Index position);
  // Collective. That batch's mean loss, without dropout and without training.
  double loss_at(Index position);

  // What would keep this rank from training on that batch, if anything.
  std::optional<std::string> find_data_fault(Index position) {
    return batches_.find_fault(position);
  }

  Executor& executor() { return executor_; }
  Trainer& trainer() { return trainer_; }

 private:
  Executor executor_;
  Trainer trainer_;
  BatchReader batches_;
};

}  // namespace plait
