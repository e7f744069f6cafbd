#include "parallel/runtime/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "parallel/optimizer/slots.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

template <class T = std::int32_t>
std::optional<Mirror<T>> optional_mirror(Executor& executor, const Tensor& port) {
  if (!port) return std::nullopt;
  return Mirror<T>(executor.device(), port);
}

// Takes the `own` positions of each sample.
template <class T>
void copy_and_pad(std::span<const T> from, Index sequence, Range own, std::span<T> to) {
  auto next = to.begin();
  for (Index first = 0; first < std::ssize(from); first += sequence) {
    next = std::copy_n(from.begin() + first + own.begin, own.size(), next);
  }
  std::fill(next, to.end(), 0);
}

}  // namespace

Trainer::Trainer(Executor& executor, int sequence, int global_batch,
                 const OptimizerSettings& optimizer)
    : executor_(executor),
      sequence_(sequence),
      own_(ports().positions),
      global_batch_(global_batch),
      optimizer_(optimizer),
      tokens_(executor.device(), ports()[input::tokens]),
      targets_(executor.device(), ports()[input::targets]),
      weights_(executor.device(), ports()[input::loss_weights]),
      positions_(executor.device(), ports()[input::positions]),
      documents_(optional_mirror(executor, ports()[input::documents])),
      counted_tokens_(optional_mirror(executor, ports()[input::counted_tokens])),
      counted_numbers_(optional_mirror(executor, ports()[input::counted_numbers])),
      dropout_origins_(optional_mirror(executor, ports()[input::dropout_origin])),
      samples_(optional_mirror(executor, ports()[input::samples])),
      balance_weights_(optional_mirror<float>(executor, ports()[input::balance_weights])),
      choices_(optional_mirror<std::int64_t>(executor, ports().choices)),
      rates_(executor.device(), ports().rates),
      totals_(executor.device(), ports().totals),
      gradient_step_(optional_mirror<float>(executor, ports().gradient_step)) {
  const Index slots = std::ssize(tokens_.host()) / own_.size();
  slots_ = Range{0, slots}.shifted(slots * executor.program().here.index(data_axis));

  const std::span<std::int32_t> positions = positions_.host();
  for (Index token = 0; token < std::ssize(positions); ++token) {
    positions[token] = own_.begin + token % own_.size();
  }
  positions_.upload();
  executor.wait();
}

StepResult Trainer::step(Index step, const LocalBatch& batch, Index counted) {
  const double rate = learning_rate(optimizer_, step);
  // Even without a gradient, an update would move the weights by Adam's momentum and their decay.
  if (counted == 0) return {.learning_rate = rate, .skipped = true, .empty = true};

  // Dividing by the global count here is what makes the sum over ranks and micro-batches the mean.
  // The exact mode divides afterwards, so that its ranges suit any count.
  upload(batch, gradient_step_ ? 1 : 1.0 / counted);
  if (gradient_step_) {
    loss_scale_ = 1.0 / counted;
    gradient_step_->host()[0] = loss_scale_ / ports().gradient_steps_per_unit;
    gradient_step_->upload();
  }
  upload_samples(batch, (gradient_step_ ? counted : 1.0) / global_batch_);
  upload_dropout_origins(step);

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
  upload(batch, 1);
  executor_.run(Routine::evaluate);
  totals_.download();
  executor_.wait();
  return totals_.host()[0];
}

std::uint64_t Trainer::state_hash() const { return hash_state(executor_, slot::all, updates_); }

void Trainer::upload(const LocalBatch& batch, float weight_scale) const {
  copy_and_pad(batch.tokens, sequence_, own_, tokens_.host());
  copy_and_pad(batch.targets, sequence_, own_, targets_.host());
  copy_and_pad(batch.weights, sequence_, own_, weights_.host());
  for (float& weight : weights_.host()) weight *= weight_scale;
  tokens_.upload();
  targets_.upload();
  weights_.upload();
  if (documents_) upload_documents(batch.positions);
  if (counted_tokens_) upload_counted_tokens();
}

void Trainer::upload_documents(std::span<const std::int32_t> positions) const {
  copy_and_pad(positions, sequence_, own_, positions_.host());
  const std::span<std::int32_t> documents = documents_->host();
  const auto position = [&](Index token) {
    return token < std::ssize(positions) ? positions[token] : 0;
  };
  for (Index token = std::ssize(documents) / 2 - 1, end = 0; token >= 0; --token) {
    const Index place = token % sequence_;
    if (place + 1 == sequence_ || position(token + 1) == 0) end = place + 1;
    documents[2 * token] = place - position(token);
    documents[2 * token + 1] = end;
  }
  positions_.upload();
  documents_->upload();
}

void Trainer::upload_counted_tokens() const {
  const Index size = ports().micro_batch_tokens;
  const std::span<std::int32_t> tokens = counted_tokens_->host(),
                                numbers = counted_numbers_->host();
  std::ranges::fill(tokens, -1);
  std::ranges::fill(numbers, -1);
  std::vector<Index> counts(tokens.size() / size);
  for (Index token = 0; token < std::ssize(tokens); ++token) {
    if (weights_.host()[token] == 0) continue;
    numbers[token] = counts[token / size]++;
    tokens[token / size * size + numbers[token]] = token % size;
  }
  counted_tokens_->upload();
  counted_numbers_->upload();
  executor_.set_counted_tokens(std::move(counts), size);
}

void Trainer::upload_samples(const LocalBatch& batch, double sample_weight) const {
  if (!samples_ || !balance_weights_) return;
  const Index per_micro_batch = ports().micro_batch_tokens / own_.size();
  for (Index sample = 0, token = 0; sample < slots_.size(); ++sample) {
    Index length = 0;
    if (sample * sequence_ < std::ssize(batch.tokens)) {
      length = batch.lengths.empty() ? sequence_ : batch.lengths[sample];
    }
    for (Index position = own_.begin; position < own_.end; ++position, ++token) {
      samples_->host()[token] = position < length ? sample % per_micro_batch : -1;
      balance_weights_->host()[token] = position < length ? sample_weight / length / length : 0;
    }
  }
  samples_->upload();
  balance_weights_->upload();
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
