#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "launcher/parity/activations.h"
#include "launcher/parity/choices.h"
#include "launcher/parity/gradients.h"
#include "launcher/training/compute.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"

namespace plait {

// One way to train the config's model on its data.
struct Variant {
  std::string name;  // For progress lines.
  Workload workload;
  ParameterReader weights;
  Compiler compile = compile_training;
  std::set<Index> validate_after;  // Steps, or 0. Ignored without validation data.
  // For ChoiceLog::follow, by step: another variant's choices, and the margin for following them.
  std::vector<Choices> choices;
  std::function<float(Index step)> tie_margin;
};

struct VariantResult {
  std::vector<StepResult> steps;
  GradientCopy gradients;
  std::vector<ProbedValue> activations;  // If the workload has probes.
  std::map<Index, double> validation;    // Losses by step, on the ranks that took part.
  std::vector<Choices> choices;          // By step, with ChoiceLog::record.
};

// Trains variants one after another, so that only one is in memory, and writes no files.
class VariantRunner {
 public:
  VariantRunner(TrainingData data, Compute compute, World& world)
      : world_(world), data_(std::move(data)), compute_(std::move(compute)) {}

  // Collective. Keeps the gradients of `gradient_step`, unless that is 0, or its activations if the
  // workload has probes. Ranks that the layout has no place for wait, and get the steps' results
  // too.
  VariantResult train(Variant variant, Index steps, Index gradient_step);

 private:
  void train_on(Variant& variant, ProcessGroup& ranks, Index steps, Index gradient_step,
                VariantResult& result);

  World& world_;
  TrainingData data_;
  Compute compute_;
};

}  // namespace plait
