#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/kernel.h"
#include "kernels/reference/dense.h"
#include "kernels/reference/sums.h"

namespace plait::reference {

inline void run(const kernel::LossStatistics& k) {
  for (Index r = 0; r < k.logits.rows; ++r) {
    const auto logit = [&](Index c) { return get(k.logits, r, c); };
    double largest = logit(0);
    for (Index c = 0; c < k.logits.columns; ++c) largest = std::max(largest, logit(c));
    const Index target = id_at(k.targets, r) - k.first_id;
    set(k.statistics, r, 0, largest);
    set(k.statistics, r, 1,
        sum_over(k.logits.columns, [&](Index c) { return std::exp(logit(c) - largest); }));
    set(k.statistics, r, 2, Range{0, k.logits.columns}.contains(target) ? logit(target) : 0);
  }
}

// `statistics` has a row for each rank.
inline double largest_logit(const Tensor& statistics, Index r) {
  double largest = get(statistics, 0, 3 * r);
  for (Index rank = 1; rank < statistics.rows; ++rank) {
    largest = std::max(largest, get(statistics, rank, 3 * r));
  }
  return largest;
}

inline void run(const kernel::ExponentialSums& k) {
  for (Index r = 0; r < k.logits.rows; ++r) {
    set(k.out, r, 0, 0);
    add_leaves(k.out, r, 0, k.grid, k.logits.columns, [&](Index c) {
      return std::exp(get(k.logits, r, c) - largest_logit(k.statistics, r));
    });
  }
}

inline void run(const kernel::Loss& k) {
  const Index rows = k.logits.rows;
  std::vector<double> own(rows * 3);
  std::vector<std::int64_t> own_sums(rows);
  const Tensor whole = Tensor::at(own.data(), DType::f64, rows, 3);
  if (!k.statistics) run(kernel::LossStatistics{k.logits, k.targets, k.first_id, whole});
  const Tensor statistics = k.statistics ? k.statistics : whole.reshaped(1, whole.size());
  const SumGrid exponentials = kernel::exponential_grid(k.grid.out_of_range);
  const Tensor denominators =
      k.denominators ? k.denominators : Tensor::at(own_sums.data(), DType::i64, rows, 1);
  if (k.grid && !k.denominators) {
    run(kernel::ExponentialSums{k.logits, statistics, denominators, exponentials});
  }
  const Index ranks = statistics.rows;
  for (Index r = 0; r < rows; ++r) {
    const auto of = [&](Index rank, int entry) { return get(statistics, rank, 3 * r + entry); };
    const double largest = largest_logit(statistics, r);
    const auto share_of = [&](Index rank) { return of(rank, 1) * std::exp(of(rank, 0) - largest); };
    const double denominator =
        k.grid ? get(denominators, r, 0) / exponentials.steps_per_unit : sum_over(ranks, share_of);
    const double normalizer = largest + std::log(denominator);
    const double target_logit = sum_over(ranks, [&](Index rank) { return of(rank, 2); });
    const double weight = get(k.weights, r, 0);
    const auto if_counted = [&](double value) { return weight == 0 ? 0 : value; };
    if (k.total) add_leaf(k.total, 0, 0, k.grid, weight * (normalizer - target_logit));
    if (k.log_p) set(k.log_p, r, 0, if_counted(target_logit - normalizer));
    if (k.log_z) set(k.log_z, r, 0, if_counted(normalizer));
    double d_log_p = -weight;
    double d_log_z = weight * 2 * k.z_loss * normalizer;
    if (k.log_p_gradient || k.log_z_gradient) {
      d_log_p = k.log_p_gradient ? if_counted(get(k.log_p_gradient, r, 0)) : 0;
      d_log_z = k.log_z_gradient ? if_counted(get(k.log_z_gradient, r, 0)) : 0;
    }
    for (Index c = 0; c < k.gradient.columns; ++c) {
      const double wanted = k.first_id + c == id_at(k.targets, r) ? 1 : 0;
      const double probability = std::exp(get(k.logits, r, c) - normalizer);
      set(k.gradient, r, c, d_log_p * (wanted - probability) + d_log_z * probability);
    }
  }
}

inline void run(const kernel::Divergence& k) {
  for (Index r = 0; r < k.logits.rows; ++r) {
    const bool counts = get(k.weights, r, 0) != 0;
    const auto log_p = [&](Index c) { return get(k.logits, r, c) - get(k.log_z, r, 0); };
    const auto log_q = [&](Index c) {
      return get(k.teacher_logits, r, c) - get(k.teacher_log_z, r, 0);
    };
    if (k.out) {
      set(k.out, r, 0, 0);
      add_leaves(k.out, r, 0, k.grid, counts ? k.logits.columns : 0,
                 [&](Index c) { return std::exp(log_q(c)) * (log_q(c) - log_p(c)); });
    }
    for (Index c = 0; c < k.gradient.columns; ++c) {
      const double difference = std::exp(log_p(c)) - std::exp(log_q(c));
      set(k.gradient, r, c, counts ? get(k.out_gradient, r, 0) * difference : 0);
    }
  }
}

inline void run(const kernel::WeightedSum& k) {
  for (Index r = 0; r < k.x.rows; ++r) {
    const double weight = get(k.weights, r, 0);
    if (weight == 0 || !k.total) continue;
    add_leaf(k.total, 0, 0, k.grid,
             weight * sum_over(k.x.columns, [&](Index c) { return get(k.x, r, c); }));
  }
  fill(k.gradient, [&](Index r, Index) { return get(k.weights, r, 0); });
}

inline void run(const kernel::SquareSum& k) {
  if (k.x.type == DType::i64) {
    kernel::WideSum sum;
    for (Index c = 0; c < k.x.columns; ++c) sum.add_square(k.x.data<std::int64_t>()[c]);
    for (int i = 0; i < kernel::WideSum::digits; ++i)
      k.total.data<std::int64_t>()[i] += sum.digit(i);
    return;
  }
  add(k.total, 0, 0, sum_over(k.x.columns, [&](Index c) { return std::pow(get(k.x, 0, c), 2); }));
}

inline double clipped_gradient(const auto& k, Index c) {
  const double norm = std::sqrt(get(k.squared_norm, 0, 0));
  const double clip = k.clip_norm == 0 ? 1 : std::min(1.0, k.clip_norm / (norm + 1e-6));
  return clip * (k.gradient_step ? get(k.gradient_step, 0, 0) : 1) * get(k.gradient, 0, c);
}

inline void run(const kernel::AdamW& k) {
  if (!std::isfinite(get(k.squared_norm, 0, 0))) return;
  const float* rates = k.rates.data<float>();
  for (Index c = 0; c < k.weight.columns; ++c) {
    const double gradient = clipped_gradient(k, c);
    const double first = k.beta1 * get(k.first_moment, 0, c) + (1 - k.beta1) * gradient;
    const double second =
        k.beta2 * get(k.second_moment, 0, c) + (1 - k.beta2) * gradient * gradient;
    const double direction = first / rates[1] / (std::sqrt(second / rates[2]) + k.epsilon);
    const double weight = get(k.weight, 0, c);
    set(k.first_moment, 0, c, first);
    set(k.second_moment, 0, c, second);
    set(k.weight, 0, c, weight - rates[0] * (direction + k.weight_decay * weight));
    if (k.rounded_weight) set(k.rounded_weight, 0, c, get(k.weight, 0, c));
  }
}

inline void run(const kernel::NesterovMomentum& k) {
  if (!std::isfinite(get(k.squared_norm, 0, 0))) return;
  const auto blend = [&](Index, Index c) {
    return (1 - k.beta) * clipped_gradient(k, c) + k.beta * get(k.momentum, 0, c);
  };
  fill(k.momentum, blend);
  fill(k.direction, blend);
}

inline void run(const kernel::DivideByNorm& k) {
  for (Index batch = 0; batch < k.batches; ++batch) {
    const Range rows = shard_of(k.x.rows, k.batches, batch);
    const Tensor x = k.x.slice_rows(rows);
    const double squares = sum_over(
        x.size(), [&](Index i) { return std::pow(get(x, i / x.columns, i % x.columns), 2); });
    const double norm = std::max<double>(std::sqrt(squares), k.least_norm);
    fill(k.out.slice_rows(rows), [&](Index r, Index c) { return k.factor * get(x, r, c) / norm; });
  }
}

inline void run(const kernel::BatchedMatmul& k) {
  for (Index batch = 0; batch < k.batches; ++batch) run(k.nth(batch));
  for (Index r = 0; k.diagonal != 0 && r < k.out.rows; ++r) {
    add(k.out, r, r % k.out.columns, k.diagonal);
  }
}

inline void run(const kernel::Descend& k) {
  if (!std::isfinite(get(k.squared_norm, 0, 0))) return;
  const double rate = get(k.rates, 0, 0);
  fill(k.weight, [&](Index, Index c) {
    return (1 - rate * k.weight_decay) * get(k.weight, 0, c) - rate * get(k.direction, 0, c);
  });
  fill(k.rounded_weight, [&](Index, Index c) { return get(k.weight, 0, c); });
}

}  // namespace plait::reference
