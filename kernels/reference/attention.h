#pragma once

// Flash attention is computed the textbook way here, with every score stored in double.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/reference/dense.h"

namespace plait::reference {

using kernel::HeadLayout;
using kernel::SoftmaxOptions;
using enum kernel::HeadProduct::Into;

constexpr double infinity = std::numeric_limits<double>::infinity();

// What one row of the scores belongs to.
struct ScoreRow {
  ScoreRow(const HeadLayout& layout, Index row)
      : sample(row / layout.queries / layout.heads),
        head(row / layout.queries % layout.heads),
        query(row % layout.queries),
        token(sample * layout.queries + query) {}

  Index sample;
  int head;
  int query;
  Index token;  // Its row among the queries.
};

// A score for every query and key.
class Scores {
 public:
  explicit Scores(const HeadLayout& layout)
      : values_(Index{layout.samples} * layout.heads * layout.queries * layout.keys),
        tensor_(Tensor::at(values_.data(), DType::f64, values_.size() / layout.keys, layout.keys)) {
  }

  const Tensor& operator*() const { return tensor_; }

 private:
  std::vector<double> values_;
  Tensor tensor_;
};

inline double mask_value(const kernel::Visibility& visibility, Index token, Index query,
                         Index key) {
  if (visibility.documents) {
    const std::int32_t* document = visibility.documents.row<std::int32_t>(token);
    if (key < document[0] || key >= document[1]) return -infinity;
  }
  if (!visibility.causal) return 0;
  const Index position = visibility.positions ? id_at(visibility.positions, token) : query;
  const bool seen =
      key <= position && (visibility.window == 0 || key > position - visibility.window);
  return seen ? 0 : -infinity;
}

// A score after its scale and its cap.
inline double logit(const SoftmaxOptions& options, double score) {
  const double cap = options.soft_cap;
  return cap > 0 ? cap * std::tanh(options.scale * score / cap) : options.scale * score;
}

inline double masked_score(const SoftmaxOptions& options, const ScoreRow& at, Index key,
                           double score) {
  return logit(options, score) +
         (options.explicit_mask
              ? get(options.explicit_mask, at.token % options.explicit_mask.rows, key)
              : mask_value(options.visibility, at.token, at.query, key));
}

inline double dropout_factor(const SoftmaxOptions& options, const ScoreRow& at, int key) {
  if (options.dropout.probability == 0) return 1;
  const RandomBits bits = attention_bits(
      step_key(options.dropout), first_sample(options.dropout) + at.sample,
      options.first_dropout_head + at.head, at.query / 16, key / 16, attention_lane(at.query, key));
  return dropout_factor(options.dropout, bits.half_word(attention_slot(at.query, key)));
}

inline double log_sum_exp(const HeadLayout& layout, const SoftmaxOptions& options,
                          const Tensor& scores, Index r) {
  const ScoreRow at(layout, r);
  const auto score = [&](Index key) { return masked_score(options, at, key, get(scores, r, key)); };
  const double sink = options.sinks ? get(options.sinks, at.token, at.head) : -infinity;
  double largest = sink;
  for (Index key = 0; key < layout.keys; ++key) largest = std::max(largest, score(key));
  const double sum =
      sum_over(layout.keys, [&](Index key) { return std::exp(score(key) - largest); });
  return largest + std::log(sum + std::exp(sink - largest));
}

// The dot product of one head's output and its gradient. In bf16 it differs a little from the sum
// over the keys of each probability times its gradient, and is what a tiled kernel has at hand.
inline double output_dot(const HeadLayout& layout, const ScoreRow& at, const Tensor& out,
                         const Tensor& out_gradient) {
  return sum_over(layout.value_size, [&](Index feature) {
    const Index c = at.head * layout.value_size + feature;
    return get(out, at.token, c) * get(out_gradient, at.token, c);
  });
}

// The gradient of one row of raw scores, given that of the weights after dropout. `mean_gradient`
// is the mean of the probabilities' gradients, weighted by the probabilities.
inline void differentiate_row(const kernel::SoftmaxBackward& k, Index r, double mean_gradient) {
  const SoftmaxOptions& options = k.softmax_options;
  for (int key = 0; key < k.layout.keys; ++key) {
    const double gradient =
        get(k.dropped_gradient, r, key) * dropout_factor(options, {k.layout, r}, key);
    const double tanh =
        options.soft_cap > 0 ? logit(options, get(k.scores, r, key)) / options.soft_cap : 0;
    const double slope = options.scale * (1 - tanh * tanh);
    set(k.score_gradient, r, key,
        slope * get(k.probabilities, r, key) * (gradient - mean_gradient));
  }
}

inline void run(const kernel::HeadProduct& k) {
  const HeadLayout& layout = k.layout;
  const Index size = layout.head_size;
  const auto score = [&](Index sample, Index head, Index query, Index key) {
    return get(k.scores, (sample * layout.heads + head) * layout.queries + query, key);
  };
  const auto per_query = [&](Index sample, Index head, Index query, Index feature) {
    return get(k.per_query, sample * layout.queries + query, head * size + feature);
  };
  const auto per_key = [&](Index sample, int head, Index key, Index feature) {
    return get(k.per_key, sample * layout.keys + key, layout.key_value_head(head) * size + feature);
  };
  if (k.into == scores) {
    fill(k.scores, [&](Index r, Index key) {
      const ScoreRow at(layout, r);
      return sum_over(size, [&](Index f) {
        return per_query(at.sample, at.head, at.query, f) * per_key(at.sample, at.head, key, f);
      });
    });
  } else if (k.into == kernel::HeadProduct::Into::per_query) {
    fill(k.per_query, [&](Index r, Index c) {
      const Index sample = r / layout.queries;
      return sum_over(layout.keys, [&](Index key) {
        return score(sample, c / size, r % layout.queries, key) *
               per_key(sample, c / size, key, c % size);
      });
    });
  } else {
    fill(k.per_key, [&](Index r, Index c) {
      const Index sample = r / layout.keys;
      return sum_over(layout.heads, [&](int head) {
        if (layout.key_value_head(head) != c / size) return 0.0;
        return sum_over(layout.queries, [&](Index query) {
          return score(sample, head, query, r % layout.keys) *
                 per_query(sample, head, query, c % size);
        });
      });
    });
  }
}

inline void run(const kernel::Softmax& k) {
  for (Index r = 0; r < k.scores.rows; ++r) {
    const ScoreRow at(k.layout, r);
    const double normalizer = log_sum_exp(k.layout, k.softmax_options, k.scores, r);
    if (k.log_sum_exp) set(k.log_sum_exp, r / k.layout.queries, at.query, normalizer);
    for (int key = 0; key < k.layout.keys; ++key) {
      const double probability =
          std::exp(masked_score(k.softmax_options, at, key, get(k.scores, r, key)) - normalizer);
      set(k.probabilities, r, key, probability);
      if (k.dropped)
        set(k.dropped, r, key, probability * dropout_factor(k.softmax_options, at, key));
    }
  }
}

inline void run(const kernel::SoftmaxBackward& k) {
  for (Index r = 0; r < k.probabilities.rows; ++r) {
    differentiate_row(k, r, sum_over(k.layout.keys, [&](int key) {
                        return get(k.probabilities, r, key) * get(k.dropped_gradient, r, key) *
                               dropout_factor(k.softmax_options, {k.layout, r}, key);
                      }));
  }
}

inline void run(const kernel::DrawDropout& k) {
  using kernel::SeenTiles;
  const SeenTiles tiles = k.tiles();
  run(kernel::Zero{k.out});
  for (Index head = 0; head < k.out.rows; ++head) {
    ScoreRow at(k.layout, head * k.layout.queries);
    for (at.query = 0; at.query < tiles.rows * SeenTiles::side; ++at.query) {
      for (int key = 0; key < tiles.rows * SeenTiles::side; ++key) {
        const int row = at.query / SeenTiles::side, column = key / SeenTiles::side;
        if (!tiles.has(row, column) || dropout_factor(k.softmax_options, at, key) == 0) continue;
        auto* tile = reinterpret_cast<std::uint8_t*>(k.out.row<std::int32_t>(head)) +
                     tiles.number(row, column) * SeenTiles::bytes_each;
        tile[attention_lane(at.query, key)] |= 1U << attention_slot(at.query, key);
      }
    }
  }
}

inline void run(const kernel::FlashAttention& k) {
  const Scores raw(k.layout), probabilities(k.layout), dropped(k.layout);
  run(kernel::HeadProduct{scores, k.layout, k.q, k.k, *raw});
  run(kernel::Softmax{k.layout, k.softmax_options, *raw, *probabilities, *dropped, k.log_sum_exp});
  run(kernel::HeadProduct{per_query, k.layout.of_values(), k.out, k.v, *dropped});
}

inline void run(const kernel::FlashAttentionBackward& k) {
  const kernel::FlashAttention& f = k.forward;
  const HeadLayout& layout = f.layout;
  const Scores raw(layout), probabilities(layout), dropped(layout), gradient(layout);
  run(kernel::HeadProduct{scores, layout, f.q, f.k, *raw});
  run(kernel::Softmax{layout, f.softmax_options, *raw, *probabilities, *dropped});
  run(kernel::HeadProduct{per_key, k.gradient_layout().of_values(), k.out_gradient, k.v_gradient,
                          *dropped});
  run(kernel::HeadProduct{scores, layout.of_values(), k.out_gradient, f.v, *gradient});
  // The scores' gradient takes the place of the weights'.
  for (Index r = 0; r < (*raw).rows; ++r) {
    differentiate_row({layout, f.softmax_options, *probabilities, *gradient, *gradient, *raw}, r,
                      output_dot(layout, {layout, r}, f.out, k.out_gradient));
  }
  run(kernel::HeadProduct{per_query, layout, k.q_gradient, f.k, *gradient});
  run(kernel::HeadProduct{per_key, k.gradient_layout(), f.q, k.k_gradient, *gradient});
}

inline void run(const kernel::SinkBackward& k) {
  for (Index r = 0; r < k.log_sum_exp.size(); ++r) {
    const ScoreRow at(k.layout, r);
    const double probability = std::exp(get(k.sinks, at.token, at.head) -
                                        get(k.log_sum_exp, r / k.layout.queries, at.query));
    set(k.sink_gradient, at.token, at.head,
        -probability * output_dot(k.layout, at, k.out, k.out_gradient));
  }
}

inline void run(const kernel::BuildMask& k) {
  fill(k.out,
       [&](Index r, Index key) { return mask_value(k.visibility, r, r % k.out.columns, key); });
}

inline void run(const kernel::StoreCache& k) {
  const Index capacity = k.cache.rows / k.samples;
  const Index per_sample = k.x.rows / k.samples;
  for (Index r = 0; r < k.x.rows; ++r) {
    const Index slot = r / per_sample * capacity + id_at(k.positions, r);
    run(kernel::Copy{k.x.slice_row(r), k.cache.slice_row(slot)});
  }
}

}  // namespace plait::reference
