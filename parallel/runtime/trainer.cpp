#include "parallel/runtime/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "parallel/optimizer/slots.h"
#include "parallel/runtime/state.h"

namespace plait {

Trainer::Trainer(Executor& executor, int sequence, int global_batch,
                 const OptimizerSettings& optimizer)
    : executor_(executor),
      feeder_(executor, sequence),
      global_batch_(global_batch),
      optimizer_(optimizer),
      choices_(optional_mirror<std::int64_t>(executor, ports().choices)),
      rates_(executor.device(), ports().rates),
      totals_(executor.device(), ports().totals),
      gradient_step_(optional_mirror<float>(executor, ports().gradient_step)) {}

StepResult Trainer::step(Index step, const LocalBatch& batch, Index counted) {
  const double rate = learning_rate(optimizer_, step);
  // Even without a gradient, an update would move the weights by Adam's momentum and their decay.
  if (counted == 0) return {.learning_rate = rate, .skipped = true, .empty = true};

  // Dividing by the global count here is what makes the sum over ranks and micro-batches the mean.
  // The exact mode divides afterwards, so that its ranges suit any count.
  feeder_.feed(batch, gradient_step_ ? 1 : 1.0 / counted);
  if (gradient_step_) {
    loss_scale_ = 1.0 / counted;
    gradient_step_->host()[0] = loss_scale_ / ports().gradient_steps_per_unit;
    gradient_step_->upload();
  }
  feeder_.feed_samples(batch, (gradient_step_ ? counted : 1.0) / global_batch_);
  feeder_.feed_dropout_origins(step);

  rates_.host()[0] = rate;
  rates_.host()[1] = 1 - std::pow(optimizer_.beta1, updates_ + 1);
  rates_.host()[2] = 1 - std::pow(optimizer_.beta2, updates_ + 1);
  rates_.upload();

  executor_.run(Routine::gradients);
  executor_.run(Routine::update);
  if (choices_) choices_->download();
  totals_.download();
  executor_.wait();

  const double norm = std::sqrt(totals_.host().back());
  if (std::isfinite(norm)) ++updates_;
  return {totals_.host()[0] * loss_scale_, norm, rate, !std::isfinite(norm)};
}

std::vector<std::pair<std::string, double>> Trainer::loss_terms() const {
  std::vector<std::pair<std::string, double>> terms;
  const std::vector<std::string>& losses = ports().losses;
  for (std::size_t term = 1; term < losses.size(); ++term) {
    terms.emplace_back(losses[term], totals_.host()[term] * loss_scale_);
  }
  return terms;
}

std::optional<double> Trainer::expert_load() const {
  if (!choices_) return std::nullopt;
  double load = 0;
  std::span<const std::int64_t> rows = choices_->host();
  for (const int experts : ports().routers) {
    const std::span counts = rows.first(experts);
    load = std::max(
        load, 1.0 * experts * std::ranges::max(counts) / std::reduce(counts.begin(), counts.end()));
    rows = rows.subspan(ports().choices.columns);
  }
  return load;
}

double Trainer::evaluate(const LocalBatch& batch) {
  feeder_.feed(batch, 1);
  executor_.run(Routine::evaluate);
  totals_.download();
  executor_.wait();
  return totals_.host()[0];
}

std::uint64_t Trainer::state_hash() const { return hash_state(executor_, slot::all, updates_); }

}  // namespace plait
