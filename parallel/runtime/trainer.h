#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "parallel/optimizer/settings.h"
#include "parallel/runtime/feeder.h"

namespace plait {

using NamedNumbers = std::vector<std::pair<std::string, double>>;

// In the exact mode, a leaf that is out of range makes both the loss and the norm NaN.
struct StepResult {
  double loss = 0;  // Without the further terms.
  double gradient_norm = 0;
  double learning_rate = 0;
  bool skipped = false;  // No rank changed anything: the step is empty, or its gradient not finite.
  bool empty = false;  // No token counted, so nothing ran, and the loss and the norm are left at 0.
};

// The metrics of some batches without dropout, as sums.
struct Evaluation {
  std::vector<Metric> metrics;
  std::vector<double> sums;  // By metric.
  Index tokens = 0;          // Those that count.
  Index records = 0;         // 0 unless a metric is a mean over them.

  Evaluation& operator+=(const Evaluation& more);
  double loss() const;
  // The means that the objective reports beside the loss.
  NamedNumbers reports() const;

 private:
  double mean(std::size_t metric) const;
};

// Runs a training or evaluation program. Every call is collective, and every rank gets the result.
class Trainer {
 public:
  Trainer(Executor& executor, int sequence, int global_batch, const OptimizerSettings& optimizer);

  // One optimizer step. `step` counts from 1, and sets the learning rate and the dropout masks.
  // `counted` tokens count in the whole global batch. The gradients stay, unclipped, until the
  // next.
  StepResult step(Index step, const LocalBatch& batch, Index counted);
  // The other metrics, and the histograms. Ask right after a step that was not empty.
  NamedNumbers metrics() const;
  Evaluation evaluate(const LocalBatch& batch);
  // Of each record of the global batch, in their order. Ask right after `evaluate`, while its batch
  // is valid.
  std::vector<RecordScores> scores() const;

  Index global_batch() const { return global_batch_; }
  // The samples of a global batch that this rank is fed.
  Range samples() const {
    const Range places = feeder_.samples();
    return {std::min(places.begin, global_batch_), std::min(places.end, global_batch_)};
  }

  Executor& executor() const { return executor_; }

  // Collective. As `hash_state`.
  std::uint64_t state_hash() const;

  // Adam's count: the steps so far that were not skipped.
  Index updates() const { return updates_; }
  void set_updates(Index updates) { updates_ = updates; }

 private:
  const Ports& ports() const { return executor_.program().ports; }
  // Of a count that each data rank has made of its own samples.
  Index sum_over_batch(Index count) const;
  Index records_in_batch() const;

  Executor& executor_;
  Feeder feeder_;
  Index global_batch_;
  OptimizerSettings optimizer_;
  std::optional<Mirror<std::int64_t>> bins_;
  Mirror<float> rates_;
  Mirror<double> totals_;
  std::optional<Mirror<float>> gradient_step_;  // In the exact mode.
  double loss_scale_ = 1;                       // What makes the last step's totals means.
  Index updates_ = 0;
};

}  // namespace plait
