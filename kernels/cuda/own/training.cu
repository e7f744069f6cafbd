// The vocabulary-parallel loss, the gradient norm and AdamW.

#include "kernels/cuda/own/exponential_sum.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

template <class Term>
struct AddTerms {
  Index count;
  Term term;
  double* total;

  PLAIT_DEVICE void operator()() const {
    double sum = 0;
    for (Index i = thread_index(); i < count; i += thread_count()) sum += term(i);
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) *total += sum;
  }
};

// total += term(0) + ... + term(count - 1), in one block.
template <class Term>
void add_terms(Queue& queue, const Tensor& total, Index count, const Term& term) {
  constexpr int threads = 1024;
  const auto needed = static_cast<int>(std::min<Index>(threads, round_up(count, warp_size)));
  launch<threads>(queue, {1, needed, reduction_bytes},
                  AddTerms<Term>{count, term, total.data<double>()});
}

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
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (grid) add_atomically(reinterpret_cast<std::int64_t*>(total.address), grid.steps(term));
  }
};

void finish(Queue& queue, const LossTotal& loss, Index rows) {
  const double* by_row = loss.by_row;
  if (!loss.grid)
    add_terms(queue, loss.total, rows, [=] PLAIT_LAMBDA(Index row) { return by_row[row]; });
}

// What the loss needs to know of a row of logits.
struct RowStatistics {
  float largest = lowest_score;
  float sum = 0;  // Of exp(logit - largest).
  float target_logit = 0;
};

template <class T>
PLAIT_DEVICE RowStatistics row_statistics(const Matrix<T>& logits, Index row, Index target) {
  // Read before the barriers below, after which a gradient may take the logits' place.
  const bool held = target >= 0 && target < logits.columns;
  const float target_logit = held ? widen(logits.at(row, target)) : 0;
  const ExponentialSum whole = exponential_sum(logits, row);
  return {whole.largest, whole.sum, target_logit};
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
template <class T>
PLAIT_DEVICE std::int64_t exponential_steps(const Matrix<T>& logits, Index row, float largest,
                                            const SumGrid& grid) {
  std::int64_t sum = 0;
  for_own_octets(logits.columns, [&](Index c) {
    const Octet<T> logit = logits.load(row, c);
    for_octet([&](int i) {
      sum += c + i < logits.columns ? grid.steps(fast_exp(logit[i] - largest)) : 0;
    });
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
        exponential_steps(logits, row, join_ranks(statistics, row).largest, grid);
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
    const RowStatistics own = row_statistics(logits, row, targets[row] - first_id);
    if (thread_index() != 0) return;
    statistics.at(row, 0) = own.largest;
    statistics.at(row, 1) = own.sum;
    statistics.at(row, 2) = own.target_logit;
  });
}

// A block that has just summed its own row finds it in the cache for the gradient.
template <class T>
void loss(Queue& queue, const kernel::Loss& k) {
  const auto logits = Matrix<T>::of(k.logits);
  const auto* targets = k.targets.data<const std::int32_t>();
  const Index first_id = k.first_id;
  const auto statistics = Matrix<float>::of(k.statistics);
  const auto weights = Matrix<float>::of(k.weights);
  const auto gradient = Matrix<T>::of(k.gradient);
  const auto* denominators = k.denominators.data<const std::int64_t>();
  const SumGrid exponentials = kernel::exponential_grid(k.grid.out_of_range);
  const LossTotal total = LossTotal::of(queue, k.total, k.grid, logits.rows);
  launch<most_row_threads>(queue, block_per_row(k.logits), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const Index target = targets[row] - first_id;
    RowStatistics whole =
        statistics ? join_ranks(statistics, row) : row_statistics(logits, row, target);
    if (total.grid) {
      const std::int64_t steps = statistics
                                     ? denominators[row]
                                     : exponential_steps(logits, row, whole.largest, exponentials);
      whole.sum = static_cast<float>(steps) / exponentials.steps_per_unit;
    }
    const float weight = weights.at(row, 0);
    if (thread_index() == 0) {
      total.add(row, double{weight} * (whole.largest - whole.target_logit + logf(whole.sum)));
    }
    const float share = weight / whole.sum;
    for_own_octets(gradient.columns, [&](Index c) {
      const Octet<T> logit = logits.load(row, c);
      gradient.fill(row, c, [&](int i) {
        return share * fast_exp(logit[i] - whole.largest) - (c + i == target ? weight : 0);
      });
    });
  });
  finish(queue, total, logits.rows);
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
    for_own_octets(x.columns, [&](Index c) {
      const Octet<T> value = x.load(row, c);
      for_octet([&](int i) { sum += value[i]; });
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
  with_element(k.logits.type, [&]<class T>(T) { loss<T>(queue, k); });
}

void run(Queue& queue, const kernel::WeightedSum& k) {
  with_element(k.x.type, [&]<class T>(T) { weighted_sum<T>(queue, k); });
}

void run(Queue& queue, const kernel::SquareSum& k) {
  if (k.x.type == DType::i64) return sum_on_grid(queue, k);
  constexpr int threads = 256;
  const auto x = Matrix<float>::of(k.x);
  const Index blocks =
      std::min(divide_up(octets_in(x.columns), threads), queue.chip().multiprocessors * Index{8});
  auto* const by_block = queue.scratch(DType::f64, 1, blocks).data<double>();
  launch<threads>(queue, {blocks, threads, reduction_bytes}, [=] PLAIT_LAMBDA() {
    double sum = 0;
    const Index step = block_count() * threads * octet_size;
    for (Index c = thread_in_grid() * octet_size; c < x.columns; c += step) {
      const Octet<float> value = x.load(0, c);
      for_octet([&](int i) { sum += double{value[i]} * value[i]; });
    }
    sum = reduce_block(sum, Add{});
    if (thread_index() == 0) by_block[block_index()] = sum;
  });
  add_terms(queue, k.total, blocks, [=] PLAIT_LAMBDA(Index block) { return by_block[block]; });
}

void run(Queue& queue, const kernel::AdamW& k) {
  const auto beta1 = static_cast<float>(k.beta1), rest1 = static_cast<float>(1 - k.beta1);
  const auto beta2 = static_cast<float>(k.beta2), rest2 = static_cast<float>(1 - k.beta2);
  const float epsilon = k.epsilon, decay = k.weight_decay, clip_norm = k.clip_norm;
  const auto* rates = k.rates.data<const float>();
  const auto* squared_norm = k.squared_norm.data<const double>();
  const auto gradients = Matrix<float>::of(k.gradient), weights = Matrix<float>::of(k.weight);
  const auto steps = Matrix<std::int64_t>::of(k.gradient);
  const auto* gradient_step = k.gradient_step ? k.gradient_step.data<const float>() : nullptr;
  const auto firsts = Matrix<float>::of(k.first_moment);
  const auto seconds = Matrix<float>::of(k.second_moment);
  const auto rounded = Matrix<Bf16>::of(k.rounded_weight);

  for_each_octet(queue, k.weight, [=] PLAIT_LAMBDA(Index /*row*/, Index c) {
    using Floats = Octet<float>;
    const auto off_grid = [&](int i) {
      return c + i < steps.columns ? static_cast<float>(steps.at(0, c + i)) * *gradient_step : 0;
    };
    const Floats g = gradient_step != nullptr ? Floats::of(off_grid) : gradients.load(0, c);
    const Floats w = weights.load(0, c);
    const Floats m = firsts.load(0, c), v = seconds.load(0, c);
    const double norm = sqrt(*squared_norm);
    if (!std::isfinite(norm)) return;
    const float clip =
        clip_norm == 0 ? 1 : fminf(1, clip_norm / (static_cast<float>(norm) + 1e-6F));
    const float rate = rates[0], unbias1 = 1 / rates[1], unbias2 = 1 / sqrtf(rates[2]);

    // Each sum is an explicit fma, so the compiler cannot round one slot unlike another.
    const auto first = Floats::of([&](int i) { return fmaf(beta1, m[i], rest1 * (clip * g[i])); });
    const auto second =
        Floats::of([&](int i) { return fmaf(beta2, v[i], rest2 * (clip * g[i]) * (clip * g[i])); });
    const auto weight = Floats::of([&](int i) {
      const float direction = first[i] * unbias1 / fmaf(sqrtf(second[i]), unbias2, epsilon);
      return fmaf(-rate, fmaf(decay, w[i], direction), w[i]);
    });
    firsts.store(0, c, first);
    seconds.store(0, c, second);
    weights.store(0, c, weight);
    rounded.fill(0, c, [&](int i) { return weight[i]; });
  });
}

}  // namespace plait::cuda::own
