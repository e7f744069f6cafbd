#pragma once

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/grid.h"

namespace plait::cpu {
namespace {

constexpr Index fp32_terms = 2048;  // A row is summed in fp32 in runs of so many.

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

// The sum of exp(logit - largest) on a grid. Also stores its terms, if `exponentials` is not null.
// That may be `logits`.
std::int64_t exponential_steps(const float* logits, Index width, float largest, const SumGrid& grid,
                               float* exponentials) {
  return VectorGrid(grid).sum_of(width, [=](auto part) {
    const Floats term = exponential_below(part.read(logits), largest);
    if (exponentials != nullptr) part.write(exponentials, term);
    return term;
  });
}

// Also stores each exp(logit - largest), unless `exponentials` is null. `grid` may be null.
RowStatistics row_statistics(const float* logits, Index width, Index target, float* exponentials,
                             const SumGrid& grid = {}) {
  RowStatistics row{.largest = largest_of(logits, width),
                    .target_logit = Range{0, width}.contains(target) ? logits[target] : 0};
  if (grid) {
    row.sum = exponential_steps(logits, width, row.largest, grid, exponentials) /
              double{grid.steps_per_unit};
    return row;
  }
  for (Index first = 0; first < width; first += fp32_terms) {
    row.sum += sum_of(std::min(fp32_terms, width - first), [=, largest = row.largest](auto part) {
      const Floats term = exponential_below(part.read(logits + first), largest);
      if (exponentials != nullptr) part.write(exponentials + first, term);
      return term;
    });
  }
  return row;
}

void run(const kernel::LossStatistics& k, const Context& context) {
  for_rows(context.team, k.logits.rows, k.logits.columns, [&](Index r, const Worker& worker) {
    const Index target = k.targets.data<std::int32_t>()[r] - k.first_id;
    const RowStatistics row =
        row_statistics(Staging(worker).read(k.logits, r), k.logits.columns, target, nullptr);
    float* statistics = k.statistics.row<float>(r);
    statistics[0] = row.largest;
    statistics[1] = row.sum;
    statistics[2] = row.target_logit;
  });
}

float largest_of_ranks(const Tensor& statistics, Index r) {
  float largest = -infinity;
  for (Index rank = 0; rank < statistics.rows; ++rank) {
    largest = std::max(largest, statistics.row<float>(rank)[3 * r]);
  }
  return largest;
}

void run(const kernel::ExponentialSums& k, const Context& context) {
  for_rows(context.team, k.logits.rows, k.logits.columns, [&](Index r, const Worker& worker) {
    *k.out.row<std::int64_t>(r) =
        exponential_steps(Staging(worker).read(k.logits, r), k.logits.columns,
                          largest_of_ranks(k.statistics, r), k.grid, nullptr);
  });
}

// Joins every rank's statistics into those of the whole vocabulary.
RowStatistics join_ranks(const kernel::Loss& k, Index r) {
  RowStatistics row{.largest = largest_of_ranks(k.statistics, r)};
  for (Index rank = 0; rank < k.statistics.rows; ++rank) {
    const float* shard = k.statistics.row<float>(rank) + 3 * r;
    row.sum += shard[1] * std::exp(double{shard[0]} - row.largest);
    row.target_logit += shard[2];
  }
  if (k.grid) {
    row.sum =
        *k.denominators.row<std::int64_t>(r) / double{kernel::exponential_grid().steps_per_unit};
  }
  return row;
}

// Returns the row's weighted loss.
double row_loss(const kernel::Loss& k, Index r, const Worker& worker) {
  const Index width = k.logits.columns;
  const Index target = k.targets.data<std::int32_t>()[r] - k.first_id;
  const auto [weight, z_weight] = k.weights_of(r);
  Staging rows(worker);
  const float* logits = rows.read(k.logits, r);
  float* gradient = rows.write(k.gradient, r);
  const bool whole = !k.statistics;
  const SumGrid grid = k.grid ? kernel::exponential_grid(k.grid.out_of_range) : SumGrid{};
  const RowStatistics row =
      whole ? row_statistics(logits, width, target, gradient, grid) : join_ranks(k, r);
  const double normalizer = row.largest + std::log(row.sum);
  k.write_outputs(r, row.cross_entropy(), normalizer);
  if (gradient != nullptr) {
    const float scale = (weight * (1 + 2 * k.z_loss * normalizer) + z_weight) / row.sum;
    for_vectors(width, [=, largest = row.largest](auto part) {
      const Floats term =
          whole ? part.read(gradient) : exponential_below(part.read(logits), largest);
      part.write(gradient, term * scale);
    });
    if (Range{0, width}.contains(target)) gradient[target] -= weight;
  }
  return weight * row.cross_entropy();
}

// Adds row(r, worker) for each of the `rows` to `total`, if there is one, and on the grid if there
// is one.
template <class Row>
void add_up_rows(const Team& team, int workers, Index rows, const Tensor& total,
                 const SumGrid& grid, Row row) {
  if (grid || !total) {
    return team.run(workers, [&](const Worker& worker) {
      const Range own = worker.share(rows);
      std::int64_t steps = 0;
      for (Index r = own.begin; r < own.end; ++r) {
        const double leaf = row(r, worker);
        if (total) steps += grid.steps(leaf);
      }
      if (total) add_atomically(*total.data<std::int64_t>(), steps);
    });
  }
  add_up(team, workers, total, [&](const Worker& worker) {
    const Range own = worker.share(rows);
    double sum = 0;
    for (Index r = own.begin; r < own.end; ++r) sum += row(r, worker);
    return sum;
  });
}

void run(const kernel::Loss& k, const Context& context) {
  add_up_rows(context.team, context.team.workers_for(k.logits.size()), k.logits.rows, k.total,
              k.grid, [&](Index r, const Worker& worker) { return row_loss(k, r, worker); });
}

void run(const kernel::Divergence& k, const Context& context) {
  const Index width = k.logits.columns;
  for_rows(context.team, k.logits.rows, width, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    const float* student = rows.read(k.logits, r);
    const float* teacher = rows.read(k.teacher_logits, r);
    const float log_z = *k.log_z.row<float>(r);
    const float teacher_log_z = *k.teacher_log_z.row<float>(r);
    const Index counted = *k.weights.row<float>(r) != 0 ? width : 0;
    const auto terms_from = [=](Index first) {
      return [=](auto part) {
        const Floats log_q = part.read(teacher + first) - teacher_log_z;
        return power_of_two(log_q * log2_e) * (log_q - (part.read(student + first) - log_z));
      };
    };
    if (k.gradient) {
      float* gradient = rows.write(k.gradient, r);
      for_vectors(counted, [=, dy = *k.out_gradient.row<float>(r)](auto part) {
        part.write(gradient, dy * (exponential_below(part.read(student), log_z) -
                                   exponential_below(part.read(teacher), teacher_log_z)));
      });
      std::fill(gradient + counted, gradient + width, 0);
    } else if (k.grid) {
      *k.out.row<std::int64_t>(r) = VectorGrid(k.grid).sum_of(counted, terms_from(0));
    } else {
      double sum = 0;
      for (Index first = 0; first < counted; first += fp32_terms) {
        sum += sum_of(std::min(fp32_terms, width - first), terms_from(first));
      }
      *k.out.row<float>(r) = sum;
    }
  });
}

void run(const kernel::WeightedSum& k, const Context& context) {
  const int workers = context.team.workers_for(k.x.size() / 2);
  add_up_rows(context.team, workers, k.x.rows, k.total, k.grid, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    const float weight = *k.weights.row<float>(r);
    const float* x = rows.read(k.x, r);
    if (k.gradient) std::fill_n(rows.write(k.gradient, r), k.x.columns, weight);
    if (weight == 0) return 0.0;
    return double{weight} * sum_of(k.x.columns, [=](auto part) { return part.read(x); });
  });
}

}  // namespace
}  // namespace plait::cpu
