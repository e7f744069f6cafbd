#pragma once

// Dropout, fresh weights and sampling.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/fresh_weights.h"
#include "core/kernel.h"
#include "core/random.h"
#include "kernels/reference/elements.h"
#include "kernels/sampling_steps.h"

namespace plait::reference {

inline std::uint64_t step_key(const kernel::DropoutMask& mask) {
  return mix(mask.site, id_at(mask.origin, 0));
}

inline Index first_sample(const kernel::DropoutMask& mask) { return id_at(mask.origin, 1); }

// What dropout multiplies by, for an element that drew these 16 bits.
inline double dropout_factor(const kernel::DropoutMask& mask, std::uint32_t bits) {
  return bits >= dropout_threshold(mask.probability) ? 1 / (1.0 - mask.probability) : 0;
}

inline void run(const kernel::DrawWeights& k) {
  fill(k.out, [&](Index r, Index c) {
    const Index column = k.first_column + c;
    float weights[4];
    draw_quads<1>(k.distribution, k.first_row + r, column / 4, weights);
    return weights[column % 4];
  });
}

// The fewest of the first `ids` whose weights reach goal(the total of all).
template <class Goal>
void keep_until(std::vector<Index>& ids, const std::vector<std::int64_t>& weights, Goal goal) {
  std::int64_t total = 0;
  for (const Index id : ids) total += weights[id];
  std::size_t kept = 0;
  for (std::int64_t missing = goal(total); missing > 0;) missing -= weights[ids[kept++]];
  ids.resize(kept);
}

inline Index sample_row(const kernel::Sample& k, Index r) {
  using namespace sampling_steps;
  const std::span<const float> logits(k.logits.row<float>(r), k.logits.columns);
  if (std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) return k.no_id;
  std::vector<Index> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, [&](Index a, Index b) { return logits[a] > logits[b]; });
  const float largest = logits[ids.front()];
  if (std::isinf(largest)) return k.no_id;
  if (k.temperature == 0) return ids.front();

  std::vector<std::int64_t> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return weight_steps(Weigher::at(k.temperature).weight(largest - logit));
  });
  if (k.has_top_k()) ids.resize(k.top_k);
  if (k.has_top_p()) {
    keep_until(ids, weights, [&](std::int64_t total) { return top_p_goal(k.top_p, total); });
  }
  std::ranges::sort(ids);
  keep_until(ids, weights,
             [&](std::int64_t total) { return draw_goal(get(k.uniforms, r, 0), total); });
  return ids.back();
}

inline void run(const kernel::Sample& k) {
  fill(k.ids, [&](Index r, Index) { return sample_row(k, r); });
}

}  // namespace plait::reference
