#pragma once

// With P the probabilities and D dropout's factors, the scores' gradient is
//
//   dS = P ∘ (D ∘ (dO Vᵀ) - δ),  where δ = Σ dO ∘ O in each row,
//
// and dQ = scale dS K, dK = scale dSᵀ Q, dV = (D ∘ P)ᵀ dO. One kernel keeps queries and sums dQ,
// and another keeps keys and sums dK and dV. Both rebuild dS, which makes seven products in place
// of five, but no two blocks ever add to one element, so the result repeats exactly.

#include <functional>

#include "kernels/cuda/own/attention/operands.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

struct alignas(8) QueryStatistics {
  float log2_normalizer;
  float delta;  // δ above.
};

// QueryStatistics by sample, head and query. Each head is padded to whole tiles with queries whose
// probabilities are all zero.
struct StatisticsTable {
  static constexpr int padding = 128;
  QueryStatistics* data;
  int heads;
  int padded_queries;

  PLAIT_DEVICE QueryStatistics* of(int sample, int head) const {
    return data + (Index{sample} * heads + head) * padded_queries;
  }
};

struct BackwardOperands : Operands {
  Head out_gradient;
  StatisticsTable statistics;

  // Launches the kernel that makes the statistics.
  static BackwardOperands gather(Queue& queue, const kernel::FlashAttentionBackward& k);

  PLAIT_DEVICE float probability(float score, const QueryStatistics& query) const {
    return fast_exp2(fmaf(score, options.scale * log2_e, -query.log2_normalizer));
  }
  // `dropped_gradient` is dO Vᵀ, or zero where it was dropped.
  PLAIT_DEVICE float score_gradient(float probability, float dropped_gradient,
                                    const QueryStatistics& query) const {
    return probability * fmaf(dropped_gradient, options.dropout.scale, -query.delta);
  }
  // Turns an element of dO Vᵀ into one of dS, and zeroes its probability unless dropout `keeps` it.
  PLAIT_DEVICE void differentiate(float& probability, float& gradient, bool keeps,
                                  const QueryStatistics& query) const {
    gradient = score_gradient(probability, keeps ? gradient : 0, query);
    probability = keeps ? probability : 0;
  }
};

// Where the keys' kernel leaves dK and dV.
struct KeyOutputs {
  Head k, v;
  int heads;
  int group;  // The query heads that add to one of those.

  // The head of K and V that a block reads.
  PLAIT_DEVICE int key_head(const kernel::HeadLayout& layout, const BlockOrigin& at) const {
    return group == 1 ? layout.key_value_head(at.head) : at.head;
  }
};

// Calls `launch_kernel`, which launches the keys' kernel. A block of it takes a whole group of
// query heads if that still `fills_chip`. Otherwise each takes one head, and another kernel adds
// them up.
void compute_key_gradients(Queue& queue, const kernel::FlashAttentionBackward& k, bool fills_chip,
                           const std::function<void(const KeyOutputs&)>& launch_kernel);

// Steps through the queries that see a block's keys, in each head that shares them.
template <int step>
struct QueryCursor {
  Span queries;
  int head, end_head, query;

  PLAIT_DEVICE QueryCursor(const Operands& in, const KeyOutputs& out, const BlockOrigin& at,
                           int keys)
      : queries(in.queries_of(at, keys, step)), query(queries.begin) {
    const int group_start = at.head * out.group - in.layout.first_head % out.group;
    head = larger(0, group_start);
    end_head = smaller(in.layout.heads, group_start + out.group);
  }

  // From the start.
  PLAIT_DEVICE int steps() const {
    return (end_head - head) * ((queries.end - queries.begin + step - 1) / step);
  }
  PLAIT_DEVICE void advance() {
    query += step;
    if (query < queries.end) return;
    query = queries.begin;
    ++head;
  }
};

}  // namespace plait::cuda::own
