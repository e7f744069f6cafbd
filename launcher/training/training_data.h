#pragma once

// Opens a run's data.

#include <optional>

#include "data/dataset/blend.h"
#include "launcher/config/config.h"
#include "launcher/model/model.h"
#include "schedules/compile.h"

namespace plait {

struct TrainingData {
  Blend train;
  std::optional<Blend> validation;
  // What ends the assistant's turns, if there are conversations.
  std::optional<TokenId> end_of_turn;
};

// Makes the workload able to take these samples too.
void prepare_for(const Blend& data, Workload& workload);
void prepare_for(const TrainingData& data, Workload& workload);

// How the spec's files become this model's tokens.
CorpusOptions corpus_options(const DataSpec& spec, const Model& model, const Reporter& reporter);

// Opens the spec's data, and tokenizes what has not been yet.
TrainingData open_training_data(const DataSpec& spec, const Model& model, const Reporter& reporter);

// The same for the validation data, which the spec must name. The training data is opened only
// if that is a fraction of it.
Blend open_validation_data(const DataSpec& spec, const Model& model, const Reporter& reporter);

}  // namespace plait
