#pragma once

// What a run tells its user to look at, or to do next. Warnings are lines, each with its end.

#include <string>

#include "launcher/checkpoint/store.h"
#include "launcher/run/metrics.h"
#include "launcher/run/summary.h"
#include "launcher/training/health.h"
#include "launcher/training/training_data.h"

namespace plait {

// Of keys that cannot do what they were set for.
std::string start_warnings(const Config& config, const Model& model, const TrainingData& data);
// Of a step in the exact mode.
std::string range_warnings(const StepMetrics& metrics);

// Sets aside the checkpoints that no healthy step has followed, and says what the user can do.
std::string recovery_advice(const CheckpointStore& store, const Health& health);

// How the trained model can be tried.
Prompting prompting_of(const Config& config, const Model& model, const TrainingData& data);

}  // namespace plait
