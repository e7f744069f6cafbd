#pragma once

// Opens a run's data, and feeds its batches to a Trainer.

#include <optional>

#include "data/dataset/batch_reader.h"
#include "launcher/config/config.h"
#include "launcher/model/model.h"
#include "parallel/ranks/world.h"
#include "parallel/runtime/trainer.h"
#include "schedules/compile.h"

namespace plait {

struct TrainingData {
  Blend train;
  std::optional<Blend> validation;
  std::optional<TokenId>
      end_of_turn;  // What ends the assistant's turns, if there are conversations.
};

// Makes the workload able to take these samples too.
void prepare_for(const Blend& data, Workload& workload);
void prepare_for(const TrainingData& data, Workload& workload);

// Opens the config's data, and tokenizes what has not been yet.
TrainingData open_training_data(const Config& config, const Model& model, World& world);

// The same for the validation data, which the config must name. The training data is opened only
// if that is a fraction of it.
Blend open_validation_data(const Config& config, const Model& model, World& world);

struct ValidationResult {
  double loss = 0;  // The mean over the tokens.
  Index tokens = 0;
  std::vector<std::pair<std::string, double>> source_losses = {};  // If the data has weights.
};

// Collective. Runs every sample once through a training or evaluation program. If any rank cannot
// read its data, all of them throw that InputError.
ValidationResult validate(Trainer& trainer, const Blend& data, Index global_batch);

// Collective. Trains on the global batch that starts `position` samples into the data.
StepResult train_step(Trainer& trainer, BatchReader& batches, Index step, Index position);

// Collective. That batch's mean loss, without dropout and without training.
double batch_loss(Trainer& trainer, BatchReader& batches, Index position);

}  // namespace plait
