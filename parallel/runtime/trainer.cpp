#include "parallel/runtime/trainer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

std::size_t index_of_loss(const std::vector<Metric>& metrics) {
  return std::ranges::find(metrics, "loss", &Metric::name) - metrics.begin();
}

}  // namespace

double Evaluation::loss() const { return mean(index_of_loss(metrics)); }

Evaluation& Evaluation::operator+=(const Evaluation& more) {
  metrics = more.metrics;
  sums.resize(more.sums.size());
  std::ranges::transform(sums, more.sums, sums.begin(), std::plus());
  tokens += more.tokens;
  records += more.records;
  return *this;
}

double Evaluation::mean(std::size_t metric) const {
  return sums[metric] / (metrics[metric].weights == input::record_weights ? records : tokens);
}

NamedNumbers Evaluation::reports() const {
  NamedNumbers numbers;
  for (std::size_t metric = 0; metric < metrics.size(); ++metric) {
    if (!metrics[metric].is_trained) numbers.emplace_back(metrics[metric].name, mean(metric));
  }
  return numbers;
}

Trainer::Trainer(Executor& executor, int sequence, int global_batch,
                 const OptimizerSettings& optimizer)
    : executor_(executor),
      feeder_(executor, sequence),
      global_batch_(global_batch),
      optimizer_(optimizer),
      bins_(optional_mirror<std::int64_t>(executor, ports().bins)),
      rates_(executor.device(), ports().rates),
      totals_(executor.device(), ports().totals),
      gradient_step_(optional_mirror<float>(executor, ports().gradient_step)) {}

StepResult Trainer::step(Index step, const LocalBatch& batch, Index counted) {
  const double rate = learning_rate(optimizer_, step);
  // Even without a gradient, an update would move the weights by Adam's momentum and their decay.
  if (counted == 0) return {.learning_rate = rate, .skipped = true, .empty = true};

  // Dividing by the global count here is what makes the sum over ranks and micro-batches the mean.
  // The exact mode divides afterwards, so that its ranges suit any count.
  const double whole = gradient_step_ ? counted : 1.0;
  feeder_.load(batch);
  feeder_.feed({.token = static_cast<float>(whole / counted),
                .record = static_cast<float>(whole / std::max<Index>(1, records_in_batch())),
                .sample = whole / global_batch_},
               step);
  if (gradient_step_) {
    loss_scale_ = 1.0 / counted;
    gradient_step_->host()[0] = loss_scale_ / ports().gradient_steps_per_unit;
    gradient_step_->upload();
  }

  rates_.host()[0] = rate;
  rates_.host()[1] = 1 - std::pow(optimizer_.beta1, updates_ + 1);
  rates_.host()[2] = 1 - std::pow(optimizer_.beta2, updates_ + 1);
  rates_.upload();

  executor_.run(Routine::gradients);
  executor_.run(Routine::update);
  if (bins_) bins_->download();
  totals_.download();
  executor_.wait();

  const double norm = std::sqrt(totals_.host().back());
  if (std::isfinite(norm)) ++updates_;
  return {totals_.host()[index_of_loss(ports().metrics)] * loss_scale_, norm, rate,
          !std::isfinite(norm)};
}

NamedNumbers Trainer::metrics() const {
  NamedNumbers numbers;
  for (std::size_t metric = 0; metric < ports().metrics.size(); ++metric) {
    const std::string& name = ports().metrics[metric].name;
    if (name != "loss") numbers.emplace_back(name, totals_.host()[metric] * loss_scale_);
  }
  std::map<std::string, double> loads;
  for (Index row = 0; row < ports().bins.rows; ++row) {
    const auto& [name, size, balance] = ports().histograms[row];
    const std::span bins = bins_->host().subspan(row * ports().bins.columns, size);
    const double load = 1.0 * size * std::ranges::max(bins) / std::reduce(bins.begin(), bins.end());
    loads[name] = std::max(loads[name], load);
  }
  numbers.insert(numbers.end(), loads.begin(), loads.end());
  return numbers;
}

Evaluation Trainer::evaluate(const LocalBatch& batch) {
  feeder_.load(batch);
  feeder_.feed({}, /*step=*/0);
  executor_.run(Routine::evaluate);
  totals_.download();
  executor_.wait();
  return {.metrics = ports().metrics,
          .sums = {totals_.host().begin(), totals_.host().end() - 1},
          .tokens = sum_over_batch(std::ranges::count(batch.weights, 1.0F)),
          .records = records_in_batch()};
}

std::vector<RecordScores> Trainer::scores() const {
  std::vector<double> own;
  for (const auto& [sample, tokens, values] : feeder_.read_scores()) {
    own.insert(own.end(), {static_cast<double>(sample), static_cast<double>(tokens)});
    own.insert(own.end(), values.begin(), values.end());
  }
  if (executor_.group(context_axis).rank() > 0) own.clear();
  const std::string_view bytes(reinterpret_cast<const char*>(own.data()),
                               own.size() * sizeof(double));

  std::vector<RecordScores> all;
  std::vector<double> row(2 + ports().scores.size());
  const std::size_t row_bytes = row.size() * sizeof(double);
  for (const std::string& theirs : executor_.group(data_axis).exchange(bytes)) {
    for (std::size_t offset = 0; offset < theirs.size(); offset += row_bytes) {
      std::memcpy(row.data(), &theirs[offset], row_bytes);
      all.push_back({std::llround(row[0]), std::llround(row[1]), {row.begin() + 2, row.end()}});
    }
  }
  return all;
}

// The data axis' group spans the context ranks, which all have the same whole samples.
Index Trainer::sum_over_batch(Index count) const {
  return all_reduce(executor_.group(data_axis), count, std::plus()) /
         executor_.group(context_axis).size();
}

Index Trainer::records_in_batch() const {
  return ports()[input::record_weights] ? sum_over_batch(feeder_.records()) : 0;
}

std::uint64_t Trainer::state_hash() const { return hash_state(executor_, updates_); }

}  // namespace plait
