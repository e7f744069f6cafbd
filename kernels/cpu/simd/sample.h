#pragma once

// Sampling without a sort. To find where top-k or top-p cuts, the ids are tallied in bins by their
// logits. Only those of the one bin in which the cut falls are then compared with each other.

#include "kernels/cpu/simd/grid.h"

namespace plait::cpu {
namespace {

namespace steps = sampling_steps;

// The first index at which the running total of `sums` reaches `goal`. Subtracts the earlier sums
// from `goal`.
inline Index reach(const std::int64_t* sums, std::int64_t& goal) {
  Index index = 0;
  while (sums[index] < goal) goal -= sums[index++];
  return index;
}

// The orders of a row's largest and smallest logit.
struct Extremes {
  std::int32_t top;
  std::int32_t bottom;
};

inline Extremes extremes_of(const float* logits, Index width) {
  std::int32_t top = steps::order_of(logits[0]), bottom = top;
#pragma omp simd reduction(max : top) reduction(min : bottom)
  for (Index id = 0; id < width; ++id) {
    const std::int32_t order = steps::order_of(logits[id]);
    top = top > order ? top : order;
    bottom = bottom < order ? bottom : order;
  }
  return {top, bottom};
}

// Calls visit(id), in order, for each id whose lane of `test(part)` is set, until one returns
// false.
template <class Test, class Visit>
[[gnu::always_inline]] inline void for_matches(Index width, Test test, Visit visit) {
  bool goes_on = true;
  for_vectors(width, [&](auto part) {
    const Floats matches = part.padded(Floats(test(part)), 0);
    if (!any_sign_bit(matches)) return;
    for (int lane = 0; lane < lanes && goes_on; ++lane) {
      if (Ints(matches)[lane] != 0) goes_on = visit(part.first + lane);
    }
  });
}

// One row's weights, of which those that are cut off become zero.
class WeighedRow {
 public:
  WeighedRow(const float* logits, Index width, Extremes extremes, steps::Weigher weigher,
             Worker worker)
      : logits_(logits),
        width_(width),
        largest_(steps::logit_of(extremes.top)),
        weights_(worker.take(width)),
        longs_(reinterpret_cast<std::int64_t*>(worker.take(2 * width))) {
    // The bins span the logits that weigh anything. The last holds all the others.
    const float span = std::clamp(largest_ - steps::logit_of(extremes.bottom), 0x1p-100F,
                                  steps::weightless_halvings / weigher.halvings_per_unit);
    bins_per_unit_ = (bins - 2) / span;
    float* const weights = weights_;
    const float largest = largest_;
#pragma omp simd
    for (Index id = 0; id < width; ++id) weights[id] = weigher.weight(largest - logits[id]);
  }

  void keep_top_k(Index count) {
    keep_likeliest([](float /*weight*/) { return 1; }, [=](std::int64_t) { return count; });
  }

  void keep_top_p(double share) {
    keep_likeliest([](float weight) { return steps::weight_steps(weight); },
                   [=](std::int64_t total) { return steps::top_p_goal(share, total); });
  }

  Index draw(double uniform) {
    const SumGrid grid{steps::steps_per_weight, 2};
    std::int64_t total = 0;
    for (Index first = 0; first < width_; first += run_length) {
      total += longs_[first / run_length] =
          VectorGrid(grid).sum_of(std::min(run_length, width_ - first),
                                  [run = weights_ + first](auto part) { return part.read(run); });
    }
    std::int64_t goal = steps::draw_goal(uniform, total);
    Index id = reach(longs_, goal) * run_length;
    while ((goal -= steps::weight_steps(weights_[id])) > 0) ++id;
    return id;
  }

 private:
  static constexpr int bins = 2048;
  static constexpr Index run_length = 1024;
  static constexpr int id_bits = 31;

  // A lower logit never has an earlier bin.
  Ints bins_of(Floats logits) const {
    const Floats place = (largest_ - logits) * bins_per_unit_;
    return __builtin_convertvector(minimum(place, splat(bins - 1)), Ints);
  }

  // Keeps the fewest of the likeliest ids whose amount(weight) reaches goal_of(the total amount).
  template <class Amount, class Goal>
  void keep_likeliest(Amount amount, Goal goal_of) {
    std::array<std::int64_t, bins> tally{};
    for (Index first = 0; first < width_; first += run_length) {
      // A run's bins come first, so that no addition waits for its address.
      const Index count = std::min(run_length, width_ - first);
      std::int32_t bin[run_length];
      for_vectors(count, [&, row = *this](auto part) {
        const Ints some = row.bins_of(part.read(row.logits_ + first));
        std::memcpy(bin + part.first, &some, sizeof some);
      });
      const float* weights = weights_ + first;
      PLAIT_UNROLLED
      for (Index i = 0; i < count; ++i) tally[bin[i]] += amount(weights[i]);
    }
    std::int64_t goal = goal_of(std::accumulate(tally.begin(), tally.end(), std::int64_t{0}));
    const auto cut_bin = static_cast<std::int32_t>(reach(tally.data(), goal));
    if (cut_bin == bins - 1) return;

    std::int64_t* end = longs_;
    for_matches(
        width_,
        [cut_bin, row = *this](auto part) {
          const Ints bin = row.bins_of(part.read(row.logits_));
          part.write(row.weights_, bin > cut_bin ? Floats{} : part.read(row.weights_));
          return bin == cut_bin;
        },
        [&](Index id) {
          *end++ = steps::rank_key(logits_[id], id, id_bits);
          return true;
        });
    keep_likeliest_of({longs_, end}, amount, goal);
  }

  // The same among some ids, given by their rank keys. Each turn settles half of those left.
  template <class Amount>
  void keep_likeliest_of(std::span<std::int64_t> keys, Amount amount, std::int64_t goal) {
    const auto weight_of = [&](std::int64_t key) -> float& {
      return weights_[steps::id_in(key, id_bits)];
    };
    while (keys.size() > 1) {
      const std::size_t half = keys.size() / 2;
      std::nth_element(keys.begin(), keys.begin() + half, keys.end());
      std::int64_t sum = 0;
      for (const std::int64_t key : keys.first(half)) sum += amount(weight_of(key));
      if (sum >= goal) {
        for (const std::int64_t key : keys.subspan(half)) weight_of(key) = 0;
        keys = keys.first(half);
      } else {
        goal -= sum;
        keys = keys.subspan(half);
      }
    }
  }

  const float* logits_;
  Index width_;
  float largest_;
  float bins_per_unit_ = 0;
  float* weights_;
  std::int64_t* longs_;  // Scratch, with room for one for each id.
};

Index sample_row(const kernel::Sample& k, Index r, const Worker& worker) {
  Staging rows(worker);
  const float* logits = rows.read(k.logits, r);
  const Index width = k.logits.columns;
  const Extremes extremes = extremes_of(logits, width);
  if (!steps::is_finite(extremes.top)) return k.no_id;
  if (k.temperature == 0) {
    Index first = 0;
    const float largest = steps::logit_of(extremes.top);
    for_matches(
        width, [=](auto part) { return part.read(logits) == largest; },
        [&](Index id) { return steps::order_of(logits[first = id]) != extremes.top; });
    return first;
  }
  WeighedRow row(logits, width, extremes, steps::Weigher::at(k.temperature), rows.worker());
  if (k.has_top_k()) row.keep_top_k(k.top_k);
  if (k.has_top_p()) row.keep_top_p(k.top_p);
  return row.draw(k.uniforms.data<double>()[r]);
}

void run(const kernel::Sample& k, const Context& context) {
  for_rows(context.team, k.logits.rows, k.logits.columns, [&](Index r, const Worker& worker) {
    k.ids.data<std::int32_t>()[r] = sample_row(k, r, worker);
  });
}

}  // namespace
}  // namespace plait::cpu
