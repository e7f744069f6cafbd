#pragma once

// What a run tells its user to look at, or to do next.

#include <optional>
#include <string>

#include "launcher/checkpoint/store.h"
#include "launcher/run/metrics.h"
#include "launcher/run/summary.h"
#include "launcher/training/health.h"
#include "launcher/training/training_data.h"

namespace plait {

// For a run that resumes to take `steps`: if its learning rate jumps away from `last_rate`, which
// the step before them had, or is 0.
void warn_of_learning_rate(const OptimizerSettings& settings, Range steps,
                           std::optional<double> last_rate, const Reporter& reporter);
// If the other settings keep the cooldown from being as long as it was asked to be.
void warn_of_cooldown(const OptimizerSettings& settings, const Reporter& reporter);
// Of keys that cannot do what they were set for.
void warn_of_idle_keys(const Config& config, const Network& network, const TrainingData& data,
                       const Reporter& reporter);
void warn_of_shared_seeds(DropoutSeeds seeds, const Reporter& reporter);
// For a step in the exact mode.
void warn_of_overflow(const StepMetrics& metrics, const Reporter& reporter);

// Sets aside the checkpoints that no healthy step has followed, and says what the user can do.
std::string recovery_advice(const CheckpointStore& store, const Health& health);

// How the trained model can be tried.
Prompting prompting_of(const Model& model, const TrainingData& data);

}  // namespace plait
