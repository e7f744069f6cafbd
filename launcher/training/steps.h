#pragma once

// Gives a Trainer the batches of a run's data.

#include "data/dataset/batch_reader.h"
#include "parallel/runtime/trainer.h"

namespace plait {

struct ValidationResult {
  double loss = 0;
  Index tokens = 0;
  NamedNumbers source_losses = {};  // If the data has weights.
  NamedNumbers reports = {};        // The objective's.
};

// Collective. Runs every sample once through a training or evaluation program. If any rank cannot
// read its data, all of them throw that InputError.
ValidationResult validate(Trainer& trainer, const Blend& data, Index global_batch);

// Collective. Trains on the global batch that starts `position` samples into the data.
StepResult train_step(Trainer& trainer, BatchReader& batches, Index step, Index position);

// Collective. That batch's mean loss, without dropout and without training.
double batch_loss(Trainer& trainer, BatchReader& batches, Index position);

}  // namespace plait
