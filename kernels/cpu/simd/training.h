#pragma once

// The loss and the optimizer.

#include "kernels/cpu/simd/functions.h"

namespace plait::cpu {
namespace {

// What the loss needs to know of a row of logits.
struct RowStatistics {
  float largest = -infinity;
  double sum = 0;  // Of exp(logit - largest).
  double target_logit = 0;

  double cross_entropy() const { return largest - target_logit + std::log(sum); }
};

inline Floats exponential_below(Floats logits, float largest) {
  return power_of_two((logits - largest) * log2_e);
}

// Also stores the sum's terms, if `exponentials` is not null. It may be `logits`.
RowStatistics row_statistics(const float* logits, Index width, Index target, float* exponentials) {
  constexpr Index chunk = 2048;  // Summed in fp32.
  RowStatistics row{.largest = largest_of(logits, width),
                    .target_logit = Range{0, width}.contains(target) ? logits[target] : 0};
  for (Index first = 0; first < width; first += chunk) {
    row.sum += sum_of(std::min(chunk, width - first), [=, largest = row.largest](auto part) {
      const Floats term = exponential_below(part.read(logits + first), largest);
      if (exponentials != nullptr) part.write(exponentials + first, term);
      return term;
    });
  }
  return row;
}

void run(const kernel::LossStatistics& k, const Context& context) {
  for_rows(context.team, k.logits.rows, k.logits.columns, [&](Index r, const Worker&) {
    const Index target = k.targets.data<std::int32_t>()[r] - k.first_id;
    const RowStatistics row =
        row_statistics(k.logits.row<float>(r), k.logits.columns, target, nullptr);
    float* statistics = k.statistics.row<float>(r);
    statistics[0] = row.largest;
    statistics[1] = row.sum;
    statistics[2] = row.target_logit;
  });
}

// Joins every rank's statistics into those of the whole vocabulary.
RowStatistics join_ranks(const kernel::Loss& k, Index r) {
  RowStatistics row;
  for (Index rank = 0; rank < k.statistics.rows; ++rank) {
    row.largest = std::max(row.largest, k.statistics.row<float>(rank)[3 * r]);
  }
  for (Index rank = 0; rank < k.statistics.rows; ++rank) {
    const float* shard = k.statistics.row<float>(rank) + 3 * r;
    row.sum += shard[1] * std::exp(double{shard[0]} - row.largest);
    row.target_logit += shard[2];
  }
  return row;
}

// Returns the row's weighted loss.
double row_loss(const kernel::Loss& k, Index r) {
  const Index width = k.logits.columns;
  const Index target = k.targets.data<std::int32_t>()[r] - k.first_id;
  const float weight = *k.weights.row<float>(r);
  const float* logits = k.logits.row<float>(r);
  float* gradient = row_or_null(k.gradient, r);
  const bool whole = !k.statistics;
  const RowStatistics row =
      whole ? row_statistics(logits, width, target, gradient) : join_ranks(k, r);
  if (gradient != nullptr) {
    const float scale = weight / row.sum;
    for_vectors(width, [=, largest = row.largest](auto part) {
      const Floats term =
          whole ? part.read(gradient) : exponential_below(part.read(logits), largest);
      part.write(gradient, term * scale);
    });
    if (Range{0, width}.contains(target)) gradient[target] -= weight;
  }
  return weight * row.cross_entropy();
}

// Adds what job(worker) returns for each of `workers` to `total`, in a fixed order.
template <class Job>
void add_up(const Team& team, int workers, const Tensor& total, Job job) {
  team.run(workers, [&](Worker& worker) {
    const double sum = job(worker);
    std::memcpy(worker.take(2), &sum, sizeof sum);
  });
  for (int index = 0; index < workers; ++index) {
    *total.data<double>() += load<double>(team.worker(index, workers).take(2));
  }
}

void run(const kernel::Loss& k, const Context& context) {
  const int workers = context.team.workers_for(k.logits.size());
  add_up(context.team, workers, k.total, [&](const Worker& worker) {
    const Range rows = worker.share(k.logits.rows);
    double sum = 0;
    for (Index r = rows.begin; r < rows.end; ++r) sum += row_loss(k, r);
    return sum;
  });
}

void run(const kernel::WeightedSum& k, const Context& context) {
  const int workers = context.team.workers_for(k.x.size() / 2);
  add_up(context.team, workers, k.total, [&](const Worker& worker) {
    const Range rows = worker.share(k.x.rows);
    double sum = 0;
    for (Index r = rows.begin; r < rows.end; ++r) {
      const float weight = *k.weights.row<float>(r);
      const float* x = k.x.row<float>(r);
      if (weight != 0) {
        sum += double{weight} * sum_of(k.x.columns, [=](auto part) { return part.read(x); });
      }
      if (k.gradient) std::fill_n(k.gradient.row<float>(r), k.x.columns, weight);
    }
    return sum;
  });
}

void run(const kernel::SquareSum& k, const Context& context) {
  constexpr Index chunk = 1024;  // Summed in fp32.
  const int workers = context.team.workers_for(k.x.columns / 4);
  add_up(context.team, workers, k.total, [&](const Worker& worker) {
    const Range own = worker.share(k.x.columns, chunk);
    double sum = 0;
    for (Index first = own.begin; first < own.end; first += chunk) {
      const float* x = k.x.data<float>() + first;
      sum += sum_of(std::min(chunk, own.end - first),
                    [=](auto part) { return part.read(x) * part.read(x); });
    }
    return sum;
  });
}

void update_weights(const kernel::AdamW& k, float clip, Range own) {
  const float* rates = k.rates.data<float>();
  const Floats beta1 = splat(k.beta1);
  const Floats beta2 = splat(k.beta2);
  const float first_share = 1 - k.beta1;
  const float second_share = 1 - k.beta2;
  const Floats kept = splat(1 - double{rates[0]} * k.weight_decay);
  const float step = -rates[0] / rates[1];
  const Floats unbias = splat(1 / std::sqrt(rates[2]));
  const Floats epsilon = splat(k.epsilon);
  const float* gradients = k.gradient.data<float>() + own.begin;
  float* weights = k.weight.data<float>() + own.begin;
  float* firsts = k.first_moment.data<float>() + own.begin;
  float* seconds = k.second_moment.data<float>() + own.begin;
  for_vectors(own.size(), [=](auto part) {
    const Floats gradient = part.read(gradients) * clip;
    const Floats first = multiply_add(part.read(firsts), beta1, gradient * first_share);
    const Floats second =
        multiply_add(part.read(seconds), beta2, gradient * second_share * gradient);
    const Floats change = first * step / multiply_add(square_root(second), unbias, epsilon);
    part.write(firsts, first);
    part.write(seconds, second);
    part.write(weights, multiply_add(part.read(weights), kept, change));
  });
  if (k.rounded_weight) {
    round_row(weights, k.rounded_weight.data<std::uint16_t>() + own.begin, own.size());
  }
}

void run(const kernel::AdamW& k, const Context& context) {
  const double norm = std::sqrt(*k.squared_norm.data<double>());
  if (!std::isfinite(norm)) return;
  const float clip = k.clip_norm == 0 ? 1 : std::min(1.0, k.clip_norm / (norm + 1e-6));
  context.team.run(context.team.workers_for(2 * k.weight.columns), [&](const Worker& worker) {
    update_weights(k, clip, worker.share(k.weight.columns, cache_line));
  });
}

}  // namespace
}  // namespace plait::cpu
