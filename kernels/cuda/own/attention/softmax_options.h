#pragma once

#include "kernels/cuda/own/dropout.h"

namespace plait::cuda::own {

// Adjacent keys or queries of one sample.
struct Span {
  int begin = 0;
  int end = 0;

  PLAIT_DEVICE bool contains(int index) const { return begin <= index && index < end; }
  PLAIT_DEVICE bool covers(int first, int count) const {
    return begin <= first && first + count <= end;
  }
};

// Which keys each query sees: a kernel::Visibility and its explicit mask, in the form that
// device code reads. From one query or key to the next, neither bound of its Span falls.
struct Visibility {
  const std::int32_t* positions = nullptr;
  const Span* documents = nullptr;
  Matrix<float> explicit_mask;
  int queries = 0;
  int keys = 0;
  int window = 0;  // A causal query sees this many keys, its own included.
  bool causal = true;

  static Visibility of(const kernel::Visibility& visibility, const Tensor& mask, int queries,
                       int keys) {
    return {visibility.positions ? visibility.positions.data<std::int32_t>() : nullptr,
            visibility.documents ? visibility.documents.data<Span>() : nullptr,
            Matrix<float>::of(mask),
            queries,
            keys,
            visibility.window == 0 ? keys : std::min(keys, visibility.window),
            visibility.causal};
  }

  // The query's row. Queries past the end, which pad a tile, repeat the last one.
  PLAIT_DEVICE Index token(int sample, int query) const {
    return Index{sample} * queries + smaller(query, queries - 1);
  }
  PLAIT_DEVICE Span document(int sample, int query) const {
    return documents == nullptr ? Span{0, keys} : documents[token(sample, query)];
  }
  PLAIT_DEVICE Span keys_seen_by(int sample, int query) const {
    const Span own = document(sample, query);
    if (!causal) return own;
    const int position =
        positions == nullptr ? smaller(query, queries - 1) : positions[token(sample, query)];
    return {larger(own.begin, position + 1 - window), position + 1};
  }
  // Not while decoding.
  PLAIT_DEVICE Span queries_that_see(int sample, int key) const {
    const Span own = document(sample, key);
    return causal ? Span{key, smaller(own.end, key + window)} : own;
  }
  PLAIT_DEVICE Index mask_row(int sample, int query) const {
    // In 32 bits, which hold any count of tokens and divide several times faster.
    return static_cast<unsigned>(token(sample, query)) % static_cast<unsigned>(explicit_mask.rows);
  }
  PLAIT_DEVICE bool mask_hides(int sample, int query, int key) const {
    return key >= keys || explicit_mask.at(mask_row(sample, query), key) != 0;
  }
};

// A kernel::SoftmaxOptions in the form that device code reads, but for its sinks.
struct SoftmaxOptions {
  // A score's logit is scale * score, or under a soft cap, scale * tanh(tanh_scale * score).
  float scale = 1;
  float tanh_scale = 0;
  Visibility visibility;
  DropoutMask dropout;
  int first_dropout_head = 0;

  static SoftmaxOptions of(const kernel::HeadLayout& layout,
                           const kernel::SoftmaxOptions& options) {
    const float cap = options.soft_cap;
    return {cap > 0 ? cap : options.scale, cap > 0 ? options.scale / cap : 0,
            Visibility::of(options.visibility, options.explicit_mask, layout.queries, layout.keys),
            DropoutMask::of(options.dropout), options.first_dropout_head};
  }

  PLAIT_DEVICE float capped(float score) const { return tanhf(tanh_scale * score); }
  // The derivative of `capped`, given its result. A masked score is -infinity, and gets 0.
  PLAIT_DEVICE float cap_slope(float tanh) const { return tanh_scale * fmaxf(1 - tanh * tanh, 0); }
  PLAIT_DEVICE float logit(float score) const {
    return scale * (tanh_scale != 0 ? capped(score) : score);
  }

  // The kept slots of `lane` in the 16 x 16 tile that holds (query, key).
  PLAIT_DEVICE std::uint32_t kept(const DropoutGenerator& draw, int sample, int head,
                                  unsigned query, unsigned key, int lane) const {
    return draw.kept(attention_bits(draw.key, draw.first_sample + sample, first_dropout_head + head,
                                    query / 16, key / 16, lane));
  }
};

}  // namespace plait::cuda::own
