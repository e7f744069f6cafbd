// The vocabulary-parallel loss, and the weighted sums of an objective's other losses.

#include "kernels/cuda/own/held_row.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// Where the rows' terms of a loss go: onto the grid if there is one, or else aside until `finish`.
struct LossTotal {
  SumGrid grid;
  Tensor total;
  double* by_row;

  static LossTotal of(Queue& queue, const Tensor& total, const SumGrid& grid, Index rows) {
    return {grid, total, queue.scratch(DType::f64, 1, rows).data<double>()};
  }

  PLAIT_DEVICE void add(Index row, double term) const {
    by_row[row] = term;
    auto* const steps = total.data<std::int64_t>();
    if (grid && steps != nullptr) add_atomically(steps, grid.steps(term));
  }
};

void finish(Queue& queue, const LossTotal& loss, Index rows) {
  const double* by_row = loss.by_row;
  if (loss.total && !loss.grid)
    add_terms(queue, loss.total, rows, [=] PLAIT_LAMBDA(Index row) { return by_row[row]; });
}

// What the loss needs to know of a row of logits.
struct RowStatistics {
  float largest = lowest_score;
  float sum = 0;  // Of exp(logit - largest).
  float target_logit = 0;
};

// 0 if another rank holds it.
template <class T>
PLAIT_DEVICE float logit_at(const Matrix<T>& logits, Index row, Index target) {
  return target >= 0 && target < logits.columns ? widen(logits.at(row, target)) : 0;
}

template <class T, int Spare>
PLAIT_DEVICE float largest_of(const HeldRow<T, Spare>& logits) {
  float largest = lowest_score;
  logits.for_each([&](int /*column*/, const Vec8<T>& logit) {
    for_vec([&](int i) { largest = fmaxf(largest, logit[i]); });
  });
  return reduce_block(largest, Largest{});
}

// Joins every rank's statistics into those of the whole vocabulary.
PLAIT_DEVICE RowStatistics join_ranks(const Matrix<float>& by_rank, Index row) {
  RowStatistics whole;
  for (Index rank = 0; rank < by_rank.rows; ++rank) {
    whole.largest = fmaxf(whole.largest, by_rank.at(rank, 3 * row));
  }
  for (Index rank = 0; rank < by_rank.rows; ++rank) {
    const float* shard = &by_rank.at(rank, 3 * row);
    whole.sum += shard[1] * fast_exp(shard[0] - whole.largest);
    whole.target_logit += shard[2];
  }
  return whole;
}

// The whole block sums exp(logit - largest) on a grid.
template <class T, int Spare>
PLAIT_DEVICE std::int64_t exponential_steps(const HeldRow<T, Spare>& logits, float largest,
                                            const SumGrid& grid) {
  std::int64_t sum = 0;
  logits.for_each([&](int /*column*/, const Vec8<T>& logit) {
    for_vec([&](int i) { sum += grid.steps(fast_exp(logit[i] - largest)); });
  });
  return reduce_block(sum, Add{});
}

template <class T>
void exponential_sums(Queue& queue, const kernel::ExponentialSums& k) {
  const auto logits = Matrix<T>::of(k.logits);
  const auto statistics = Matrix<float>::of(k.statistics);
  auto* const out = k.out.data<std::int64_t>();
  const SumGrid grid = k.grid;
  launch<most_row_threads>(queue, block_per_row(k.logits), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const std::int64_t sum =
        exponential_steps(HeldRow<T>(logits, row), join_ranks(statistics, row).largest, grid);
    if (thread_index() == 0) out[row] = sum;
  });
}

template <class T>
void loss_statistics(Queue& queue, const kernel::LossStatistics& k) {
  const auto logits = Matrix<T>::of(k.logits);
  const auto* targets = k.targets.data<const std::int32_t>();
  const Index first_id = k.first_id;
  const auto statistics = Matrix<float>::of(k.statistics);
  launch<most_row_threads>(queue, block_per_row(k.logits), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ExponentialSum own = exponential_sum(logits, row);
    if (thread_index() != 0) return;
    statistics.at(row, 0) = own.largest;
    statistics.at(row, 1) = own.sum;
    statistics.at(row, 2) = logit_at(logits, row, targets[row] - first_id);
  });
}

// `shared` and `Spare` are a HeldRow's.
template <class T, int Spare>
void loss(Queue& queue, const kernel::Loss& k, Index shared) {
  const auto logits = Matrix<T>::of(k.logits);
  const auto* targets = k.targets.data<const std::int32_t>();
  const Index first_id = k.first_id;
  const auto statistics = Matrix<float>::of(k.statistics);
  const auto gradient = Matrix<T>::of(k.gradient);
  const auto* denominators = k.denominators.data<const std::int64_t>();
  const SumGrid exponentials = kernel::exponential_grid(k.grid.out_of_range);
  const LossTotal total = LossTotal::of(queue, k.total, k.grid, logits.rows);
  const Grid grid = block_per_held_row(queue.chip(), k.logits, shared);
  launch<most_holding_threads>(queue, grid, [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const HeldRow<T, Spare> own(logits, row, shared);
    const Index target = targets[row] - first_id;
    RowStatistics whole;
    if (statistics) {
      whole = join_ranks(statistics, row);
    } else {
      // Before the barriers below, after which a gradient may take the logits' place.
      const float target_logit = logit_at(logits, row, target);
      const ExponentialSum sum =
          total.grid ? ExponentialSum{largest_of(own)} : exponential_sum(own);
      whole = {sum.largest, sum.sum, target_logit};
    }
    if (total.grid) {
      const std::int64_t steps =
          statistics ? denominators[row] : exponential_steps(own, whole.largest, exponentials);
      whole.sum = static_cast<float>(steps) / exponentials.steps_per_unit;
    }
    const kernel::Loss::RowWeights weights = k.weights_of(row);
    const float weight = weights.of_target;
    const float normalizer = whole.largest + logf(whole.sum);
    if (thread_index() == 0) {
      const float cross_entropy = whole.largest - whole.target_logit + logf(whole.sum);
      total.add(row, double{weight} * cross_entropy);
      k.write_outputs(row, cross_entropy, normalizer);
    }
    if (!gradient) return;
    const float share = (weight * (1 + 2 * k.z_loss * normalizer) + weights.of_z) / whole.sum;
    own.for_each([&](int c, const Vec8<T>& logit) {
      float terms[vec_size];
      for_vec([&](int i) { terms[i] = share * fast_exp(logit[i] - whole.largest); });
      if (c <= target && target < c + vec_size) {
        for_vec([&](int i) { terms[i] -= c + i == target ? weight : 0; });
      }
      gradient.fill(row, c, [&](int i) { return terms[i]; });
    });
  });
  finish(queue, total, logits.rows);
}

// `Sum` is float, or int64 on a grid.
template <class T, class Sum>
void divergence(Queue& queue, const kernel::Divergence& k) {
  const auto student = Matrix<T>::of(k.logits), teacher = Matrix<T>::of(k.teacher_logits);
  const auto gradient = Matrix<T>::of(k.gradient);
  const auto log_z = Matrix<float>::of(k.log_z), teacher_log_z = Matrix<float>::of(k.teacher_log_z);
  const auto weights = Matrix<float>::of(k.weights), dy = Matrix<float>::of(k.out_gradient);
  const auto out = Matrix<Sum>::of(k.out);
  const SumGrid grid = k.grid;
  launch<most_row_threads>(queue, block_per_row(k.logits), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const bool counts = weights.at(row, 0) != 0;
    const float student_shift = log_z.at(row, 0), teacher_shift = teacher_log_z.at(row, 0);
    const float factor = dy ? dy.at(row, 0) : 0;
    Sum sum = 0;
    for_own_vecs(student.columns, [&](Index c) {
      const Vec8<T> s = student.load(row, c), t = teacher.load(row, c);
      float slopes[vec_size] = {};
      for_vec([&](int i) {
        if (!counts || c + i >= student.columns) return;
        const float log_p = s[i] - student_shift, log_q = t[i] - teacher_shift;
        const float q = fast_exp(log_q);
        if (gradient) {
          slopes[i] = factor * (fast_exp(log_p) - q);
        } else {
          const float term = q * (log_q - log_p);
          sum += grid ? static_cast<Sum>(grid.steps(term)) : static_cast<Sum>(term);
        }
      });
      gradient.fill(row, c, [&](int i) { return slopes[i]; });
    });
    if (gradient) return;
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) out.at(row, 0) = sum;
  });
}

template <class T>
void weighted_sum(Queue& queue, const kernel::WeightedSum& k) {
  const auto x = Matrix<T>::of(k.x), gradient = Matrix<T>::of(k.gradient);
  const auto weights = Matrix<float>::of(k.weights);
  const LossTotal total = LossTotal::of(queue, k.total, k.grid, x.rows);
  launch<most_row_threads>(queue, block_per_row(k.x), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const float weight = weights.at(row, 0);
    float sum = 0;
    for_own_vecs(x.columns, [&](Index c) {
      const Vec8<T> value = x.load(row, c);
      for_vec([&](int i) { sum += value[i]; });
      gradient.fill(row, c, [&](int) { return weight; });
    });
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) total.add(row, weight == 0 ? 0 : double{weight} * sum);
  });
  finish(queue, total, x.rows);
}

}  // namespace

void run(Queue& queue, const kernel::LossStatistics& k) {
  with_element(k.logits.type, [&]<class T>(T) { loss_statistics<T>(queue, k); });
}

void run(Queue& queue, const kernel::ExponentialSums& k) {
  with_element(k.logits.type, [&]<class T>(T) { exponential_sums<T>(queue, k); });
}

void run(Queue& queue, const kernel::Loss& k) {
  with_element(k.logits.type, [&]<class T>(T) {
    const bool passes_once = k.statistics || (!k.gradient && !k.grid);
    if (passes_once) return loss<T, 0>(queue, k, 0);
    const Index shared = columns_that_fit<T>(queue.chip(), k.logits.columns);
    (shared < k.logits.columns ? loss<T, spare_vecs<T>> : loss<T, 0>)(queue, k, shared);
  });
}

void run(Queue& queue, const kernel::Divergence& k) {
  with_element(k.logits.type, [&]<class T>(T) {
    (k.grid ? divergence<T, std::int64_t> : divergence<T, float>)(queue, k);
  });
}

void run(Queue& queue, const kernel::WeightedSum& k) {
  with_element(k.x.type, [&]<class T>(T) { weighted_sum<T>(queue, k); });
}

}  // namespace plait::cuda::own
