#pragma once

// Multiple-choice tasks. Each choice is a record of its own, in which only its tokens count.

#include <string>
#include <vector>

#include "data/dataset/questions.h"
#include "data/dataset/samples.h"
#include "launcher/model/model.h"
#include "launcher/run/metrics.h"
#include "parallel/runtime/trainer.h"

namespace plait {

struct Task {
  std::string name;
  std::vector<Question> questions;
  Samples choices;  // Question after question.
};

// Reads `data.tasks`. The samples of all have one length: the data's, or the longest choice's.
std::vector<Task> open_tasks(const DataSpec& spec, const Model& model);

// What scores these tasks with the workload's model, whatever it is trained to do.
Workload task_workload(Workload workload, const std::vector<Task>& tasks);

// By question and choice: the sum of its tokens' log-probabilities.
using ChoiceScores = std::vector<std::vector<double>>;

// Collective.
ChoiceScores score_choices(Trainer& trainer, const Task& task);

// The index of the best choice, and the first of equals. -1 if a score is not a number.
Index best_choice(const std::vector<double>& scores);
// The same, with each score divided by its choice's characters.
Index best_choice_by_length(std::vector<double> scores, const Question& question);

TaskResult result_of(const Task& task, const ChoiceScores& scores);

}  // namespace plait
