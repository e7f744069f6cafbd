#include "parallel/runtime/trainer.h"

#include <algorithm>
#include <cmath>

namespace plait {

Trainer::Trainer(Executor& executor, int sequence, int global_batch,
                 const OptimizerSettings& optimizer)
    : executor_(executor),
      global_batch_(global_batch),
      optimizer_(optimizer),
      tokens_(executor.device(), executor.program().ports[input::tokens]),
      targets_(executor.device(), executor.program().ports[input::targets]),
      weights_(executor.device(), executor.program().ports[input::loss_weights]),
      rates_(executor.device(), executor.program().ports.rates),
      totals_(executor.device(), executor.program().ports.totals) {
  if (const Tensor origins = executor.program().ports[input::dropout_origin]) {
    dropout_origins_.emplace(executor.device(), origins);
  }
  const Index slots = std::ssize(tokens_.host()) / sequence;
  slots_ = Range{0, slots}.shifted(slots * executor.group(data_axis).rank());

  std::vector<std::int32_t> positions(tokens_.host().size());
  for (std::size_t token = 0; token < positions.size(); ++token)
    positions[token] = token % sequence;
  executor.write(executor.program().ports[input::positions], positions.data());
}

StepResult Trainer::step(Index step, const LocalBatch& batch, Index counted) {
  const double rate = learning_rate(optimizer_, step);
  // Even without a gradient, an update would move the weights by Adam's momentum and their decay.
  if (counted == 0) return {.learning_rate = rate, .skipped = true, .empty = true};

  // Dividing by the global count here is what makes the sum over ranks and micro-batches the mean.
  upload(batch, 1.0 / counted);
  upload_dropout_origins(step);

  rates_.host()[0] = rate;
  rates_.host()[1] = 1 - std::pow(optimizer_.beta1, updates_ + 1);
  rates_.host()[2] = 1 - std::pow(optimizer_.beta2, updates_ + 1);
  rates_.upload();

  executor_.run(Routine::gradients);
  executor_.run(Routine::update);
  totals_.download();
  executor_.wait();

  const double norm = std::sqrt(totals_.host().back());
  if (std::isfinite(norm)) ++updates_;
  return {totals_.host()[0], norm, rate, !std::isfinite(norm)};
}

std::vector<std::pair<std::string, double>> Trainer::loss_terms() const {
  std::vector<std::pair<std::string, double>> terms;
  const std::vector<std::string>& losses = executor_.program().ports.losses;
  for (std::size_t term = 1; term < losses.size(); ++term) {
    terms.emplace_back(losses[term], totals_.host()[term]);
  }
  return terms;
}

double Trainer::evaluate(const LocalBatch& batch) {
  upload(batch, 1);
  executor_.run(Routine::evaluate);
  totals_.download();
  executor_.wait();
  return totals_.host()[0];
}

void Trainer::upload(const LocalBatch& batch, float weight_scale) const {
  const auto pad = [](auto from, auto to) {
    std::fill(std::ranges::copy(from, to.begin()).out, to.end(), 0);
  };
  pad(batch.tokens, tokens_.host());
  pad(batch.targets, targets_.host());
  pad(batch.weights, weights_.host());
  for (float& weight : weights_.host()) weight *= weight_scale;
  tokens_.upload();
  targets_.upload();
  weights_.upload();
}

void Trainer::upload_dropout_origins(Index step) const {
  if (!dropout_origins_) return;
  const std::span<std::int32_t> origins = dropout_origins_->host();
  const Index micro_batches = std::ssize(origins) / 2;
  for (Index index = 0; index < micro_batches; ++index) {
    origins[2 * index] = step;
    origins[2 * index + 1] = slots_.begin + index * slots_.size() / micro_batches;
  }
  dropout_origins_->upload();
}

}  // namespace plait
