#pragma once

// Gives a Trainer the batches of a run's data.

#include <functional>
#include <span>

#include "data/dataset/batch_reader.h"
#include "parallel/runtime/trainer.h"

namespace plait {

struct ValidationResult {
  double loss = 0;
  Index tokens = 0;
  NamedNumbers source_losses = {};  // If the data has weights.
  NamedNumbers reports = {};        // The objective's.
};

// Takes what a program's scores come to in a record, by its number in the samples' stream. A text
// that is split among samples comes in parts.
using ScoreVisitor = std::function<void(Index record, const RecordScores& scores)>;

// Collective. Runs the samples at these positions through a training or evaluation program. If any
// rank cannot read its data, all of them throw that InputError. `visit` needs packed records.
Evaluation evaluate(Trainer& trainer, const Samples& samples, std::span<const Index> positions,
                    const ScoreVisitor& visit = {});
// The same for every sample once.
Evaluation evaluate(Trainer& trainer, const Samples& samples, const ScoreVisitor& visit = {});

// Collective. Evaluates each source. `visit` also gets the source's index.
ValidationResult validate(
    Trainer& trainer, const Blend& data,
    const std::function<void(std::size_t, Index, const RecordScores&)>& visit = {});

// Collective. Trains on the global batch that starts `position` samples into the data.
StepResult train_step(Trainer& trainer, BatchReader& batches, Index step, Index position);

// Collective. That batch's mean loss, without dropout and without training.
double batch_loss(Trainer& trainer, BatchReader& batches, Index position);

}  // namespace plait
