#include "launcher/scoring/tasks.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/dataset/token_file.h"
#include "launcher/training/steps.h"

namespace plait {
namespace {

struct EncodedTask {
  std::vector<Question> questions;
  std::vector<TokenId> ids;
  std::vector<Index> bounds = {0};
};

// The first token of a choice needs one before it.
std::vector<TokenId> context_ids(const Question& question, const Vocabulary& vocabulary) {
  std::vector<TokenId> ids = vocabulary.tokenizer->encode_prompt(question.context);
  if (!ids.empty()) return ids;
  if (const auto first = vocabulary.first_token()) return {*first};
  refuse("the context is empty, and the model has no start token. Give some text.");
}

void encode(const Question& question, const Model& model, Index positions, EncodedTask& task) {
  const std::vector<TokenId> context = context_ids(question, model.vocabulary);
  for (const std::string& choice : question.choices) {
    for (const TokenId id : context) task.ids.push_back(id | no_loss_bit);
    model.vocabulary.tokenizer->encode_continuation(choice, task.ids);
    const Index tokens = std::ssize(task.ids) - task.bounds.back();
    if (tokens == std::ssize(context)) refuse("the choice '{:.40}' has no tokens.", choice);
    if (tokens - 1 > positions) {
      refuse("the question needs {} positions, but the model has {}. Shorten it, or leave it out.",
             tokens - 1, positions);
    }
    task.bounds.push_back(std::ssize(task.ids));
  }
}

EncodedTask read_task(const DataEntry& entry, const Model& model) {
  // A fresh model without a table of positions has only as many as its samples happen to need.
  const Network& network = model.network;
  const bool has_limit = model.origin.model || !network.takes_any_length();
  EncodedTask task;
  for (const std::filesystem::path& path : entry.files()) {
    for (Question& question : read_questions(path)) {
      at_place(question.place, [&] {
        encode(question, model, has_limit ? network.config.max_positions : max_seq_len, task);
      });
      task.questions.push_back(std::move(question));
    }
  }
  if (task.questions.empty()) refuse("{}: holds no questions.", entry.name);
  return task;
}

}  // namespace

std::vector<Task> open_tasks(const DataSpec& spec, const Model& model) {
  if (!spec.tasks.empty() && !model.network.is_causal) {
    refuse("{} needs a model that predicts the next token, but this one's attention sees it.",
           spec.keys.name("data.tasks"));
  }
  std::vector<EncodedTask> encoded;
  Index length = spec.seq_len;
  for (const DataEntry& entry : spec.tasks) {
    encoded.push_back(read_task(entry, model));
    length = std::max(length, longest_record({.record_bounds = encoded.back().bounds}).places);
  }
  std::vector<Task> tasks;
  for (auto& [questions, ids, bounds] : encoded) {
    const std::string& name = spec.tasks[tasks.size()].name;
    std::vector<TokenFile> files;
    files.emplace_back(name, std::move(ids), /*has_prompts=*/true);
    const TokenStream tokens(std::move(files), model.network.config.vocab);
    tokens.fingerprint();  // Reading checks the ids.
    tasks.push_back({name, std::move(questions),
                     Samples(tokens, length, std::nullopt, "data.tasks", std::nullopt,
                             {.mode = PackingMode::records, .record_bounds = std::move(bounds)})});
  }
  return tasks;
}

Workload task_workload(Workload workload, const std::vector<Task>& tasks) {
  workload.objective = Objective::causal;
  workload.sequence = static_cast<int>(tasks.front().choices.seq_len());
  workload.has_documents = true;
  workload.counts_every_token = false;
  return for_scoring(std::move(workload), Scores::metrics);
}

ChoiceScores score_choices(Trainer& trainer, const Task& task) {
  std::vector<double> by_record(task.choices.record_count());
  const std::vector<std::string>& names = trainer.executor().program().ports.scores;
  const Index loss = std::ranges::find(names, "loss") - names.begin();
  evaluate(trainer, task.choices, [&](Index record, const RecordScores& scores) {
    by_record[record] = -scores.values[loss];
  });
  ChoiceScores scores;
  auto next = by_record.begin();
  for (const Question& question : task.questions) {
    scores.emplace_back(next, next + std::ssize(question.choices));
    next += std::ssize(question.choices);
  }
  return scores;
}

Index best_choice(const std::vector<double>& scores) {
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) return -1;
  return std::ranges::max_element(scores) - scores.begin();
}

Index best_choice_by_length(std::vector<double> scores, const Question& question) {
  std::ranges::transform(scores, question.characters, scores.begin(), std::divides());
  return best_choice(scores);
}

TaskResult result_of(const Task& task, const ChoiceScores& scores) {
  TaskResult result{.name = task.name, .questions = std::ssize(task.questions)};
  for (Index index = 0; index < result.questions; ++index) {
    const Question& question = task.questions[index];
    result.accuracy += best_choice(scores[index]) == question.answer ? 1 : 0;
    result.accuracy_by_length +=
        best_choice_by_length(scores[index], question) == question.answer ? 1 : 0;
  }
  result.accuracy /= result.questions;
  result.accuracy_by_length /= result.questions;
  return result;
}

}  // namespace plait
