#pragma once

#include <algorithm>

#include "core/kernels/elementwise.h"
#include "core/kernels/group.h"
#include "core/portable.h"

namespace plait::kernel {

// The heads that one rank attends with. The matrices are
//
//   q       [samples * queries, heads * head_size]
//   k       [samples * keys, key_value_heads * head_size]
//   v       [samples * keys, key_value_heads * value_size]
//   out     [samples * queries, heads * value_size]
//   scores  [samples * heads * queries, keys], contiguous
struct HeadLayout {
  int samples = 0;
  int queries = 0;  // Per sample.
  int keys = 0;     // Per sample: the sequence, or a cache's capacity.
  int heads = 0;
  int head_size = 0;
  int first_head = 0;  // The global index of the first query head.
  int group = 1;       // Query heads per key-value head in the whole model (GQA).
  int value_size = head_size;

  // Local groups are unequal where a rank's first or last key-value head is shared with another.
  PLAIT_PORTABLE int key_value_head(int head) const {
    return (first_head + head) / group - first_head / group;
  }
  PLAIT_PORTABLE int key_value_heads() const { return key_value_head(heads - 1) + 1; }
  // Whether it is the first of the local heads that share its key-value head.
  PLAIT_PORTABLE bool starts_group(int head) const {
    return head == 0 || key_value_head(head) != key_value_head(head - 1);
  }
  // The same query heads, each with keys and values of its own.
  PLAIT_PORTABLE HeadLayout ungrouped() const {
    return {samples, queries, keys, heads, head_size, first_head, /*group=*/1, value_size};
  }
  // The same heads, for code that takes v and out in the places of k and q.
  PLAIT_PORTABLE HeadLayout of_values() const {
    return {samples, queries, keys, heads, value_size, first_head, group};
  }
  int larger_size() const { return std::max(head_size, value_size); }
  // Of the product of every query and every key.
  double product_flops() const { return 2.0 * samples * heads * queries * keys * head_size; }
};

// A causal query at position p sees the keys in (p - window, p], or all up to p if `window` is 0.
// Unseen keys and values are finite.
struct Visibility {
  // int32 [samples * queries, 1], when decoding. They never fall within a sample. If null,
  // query i is at i.
  Tensor positions;
  int window = 0;
  // Otherwise a query sees every key of its sample, and there is neither window nor positions.
  bool causal = true;
  // int32 [samples * queries, 2], contiguous, and never while decoding. Where each query's document
  // begins and ends within its sample. Documents lie one after another, and no query sees another's
  // keys. If null, each sample is one document.
  Tensor documents;

  constexpr void list_operands(auto& list) { list.reads(positions, documents); }
};

// How scores become weights: dropout(softmax(cap(scale * scores) + mask)).
struct SoftmaxOptions {
  float scale = 1;
  Visibility visibility;
  // Optional, from BuildMask for the same visibility: added to every score, and nothing is skipped.
  // Query i of sample s reads the row (s * queries + i) % explicit_mask.rows.
  Tensor explicit_mask;
  bool fast_exponential = false;  // Allows a relative error of 2e-4 in each exponential.
  DropoutMask dropout;            // Never while decoding.
  int first_dropout_head = 0;     // Local head h draws the mask of this head + h.
  bool any_generator = false;     // A library may draw its own mask from the site and origin.
  // Optional, from DrawDropout: flash attention may read its mask here instead of drawing it again.
  Tensor drawn_dropout;
  float soft_cap = 0;  // cap(x) = soft_cap * tanh(x / soft_cap), or x if this is 0.
  // Optional, [samples * queries, heads]: one more logit in each softmax, neither scaled nor
  // capped. It has no value, so the weights of the keys add up to less than 1.
  Tensor sinks;

  constexpr void list_operands(auto& list) {
    visibility.list_operands(list);
    list.reads(explicit_mask, dropout.origin, drawn_dropout, sinks);
  }
};

// The 16 x 16 tiles of one causal head's scores that hold any seen key, numbered row by row.
struct SeenTiles {
  static constexpr int side = 16;
  static constexpr int bytes_each = side * side / 8;

  int rows = 0;
  int band = 0;  // The most in one row. Each row ends on the diagonal.

  static SeenTiles of(int queries, int window) {
    const auto rows = static_cast<int>(divide_up(queries, side));
    return {rows, window == 0 ? rows : std::min<int>(rows, divide_up(window - 1, side) + 1)};
  }

  PLAIT_PORTABLE int first_column(int row) const { return row < band ? 0 : row + 1 - band; }
  PLAIT_PORTABLE bool has(int row, int column) const {
    return row < rows && first_column(row) <= column && column <= row;
  }
  PLAIT_PORTABLE Index number(int row, int column) const {
    const Index short_rows = row < band ? row : band;
    return short_rows * (short_rows + 1) / 2 + (row - short_rows) * band + column -
           first_column(row);
  }
  PLAIT_PORTABLE Index count() const { return number(rows, first_column(rows)); }
};

// Draws attention's dropout mask ahead of its uses, at one bit for each score. A head's row of
// `out` has its SeenTiles, and a tile has a byte for each lane of core/random.h, in which bit i
// says whether slot i is kept. For causal attention only.
struct DrawDropout {
  HeadLayout layout;
  SoftmaxOptions softmax_options;  // Only its window and dropout matter.
  Tensor out;  // int32 [samples * heads, 8 * tiles], contiguous and aligned to 16 bytes.

  static constexpr std::string_view name = "draw_dropout";
  constexpr void list_operands(auto& list) {
    softmax_options.list_operands(list);
    list.writes(out);
  }

  SeenTiles tiles() const {
    return SeenTiles::of(layout.queries, softmax_options.visibility.window);
  }
};

// Tiled attention with an online softmax, which never stores the scores.
struct FlashAttention {
  HeadLayout layout;
  SoftmaxOptions softmax_options;
  Tensor q, k, v;
  Tensor out;
  Tensor log_sum_exp;  // fp32 [samples * heads, queries], contiguous. It includes the sink.

  static constexpr std::string_view name = "flash_attention";
  constexpr void list_operands(auto& list) {
    softmax_options.list_operands(list);
    list.reads(q, k, v).writes(out, log_sum_exp);
  }
  double flops() const {
    return (layout.product_flops() + layout.of_values().product_flops()) * computed_share();
  }

  // The share of the scores that is not skipped, if no sample holds two documents.
  double computed_share() const {
    const auto& [positions, window, causal, documents] = softmax_options.visibility;
    if (softmax_options.explicit_mask || positions || !causal) return 1;
    const double keys = layout.keys;
    const double band = window == 0 ? keys : std::min<double>(window, keys);
    const double seen = band * (band + 1) / 2 + (keys - band) * band;
    return seen / (keys * keys);
  }
};

struct FlashAttentionBackward {
  FlashAttention forward;  // Its outputs are read here.
  Tensor out_gradient;
  Tensor q_gradient, k_gradient, v_gradient;
  // The last two are not summed over the query heads that share a key-value head, and the order of
  // a head's own sums depends on no other head or sample.
  bool by_query_head = false;

  // Of the last two.
  HeadLayout gradient_layout() const {
    return by_query_head ? forward.layout.ungrouped() : forward.layout;
  }

  static constexpr std::string_view name = "flash_attention_backward";
  constexpr void list_operands(auto& list) {
    forward.softmax_options.list_operands(list);
    list.reads(forward.q, forward.k, forward.v, forward.out, forward.log_sum_exp, out_gradient);
    list.writes(q_gradient, k_gradient, v_gradient);
  }
  double flops() const {
    return 2 * forward.flops() + forward.layout.product_flops() * forward.computed_share();
  }
};

// The gradient of each query's sink: minus its probability, exp(sink - log_sum_exp), times the dot
// product of the head's output and that output's gradient.
struct SinkBackward {
  HeadLayout layout;
  Tensor sinks;
  Tensor log_sum_exp;  // As in FlashAttention.
  Tensor out;
  Tensor out_gradient;
  Tensor sink_gradient;  // [samples * queries, heads]

  static constexpr std::string_view name = "sink_backward";
  constexpr void list_operands(auto& list) {
    list.reads(sinks, log_sum_exp, out, out_gradient).writes(sink_gradient);
  }
};

// The matrix products of textbook attention, for every sample and head. Each form computes one of
// the three tensors from the other two; the backward pass uses them with gradients in these roles.
// Their heads have `layout.head_size` features, so products with v take `of_values()`.
struct HeadProduct {
  enum class Into {
    scores,     // scores = per_query per_keyᵀ, in fp32
    per_query,  // per_query = scores per_key
    per_key,    // per_key = scoresᵀ per_query, summed over the query heads that share it
  };
  Into into = Into::scores;
  HeadLayout layout;
  Tensor per_query;
  Tensor per_key;
  Tensor scores;

  static constexpr std::string_view name = "head_product";
  constexpr void list_operands(auto& list) {
    if (into == Into::scores) list.reads(per_query, per_key).writes(scores);
    if (into == Into::per_query) list.reads(scores, per_key).writes(per_query);
    if (into == Into::per_key) list.reads(scores, per_query).writes(per_key);
  }
  double flops() const { return layout.product_flops(); }
};

struct Softmax {
  HeadLayout layout;
  SoftmaxOptions softmax_options;
  Tensor scores;         // fp32.
  Tensor probabilities;  // Before dropout, and zero where a key is unseen.
  Tensor dropped;        // After dropout. Null if there is none.
  Tensor log_sum_exp;    // Optional. As in FlashAttention.

  static constexpr std::string_view name = "softmax";
  constexpr void list_operands(auto& list) {
    softmax_options.list_operands(list);
    list.reads(scores).writes(probabilities, dropped, log_sum_exp);
  }
};

struct SoftmaxBackward {
  HeadLayout layout;
  SoftmaxOptions softmax_options;  // Only its scale, cap and dropout matter.
  Tensor probabilities;
  Tensor dropped_gradient;  // fp32.
  Tensor score_gradient;
  Tensor scores;  // The forward pass's, if they are capped.

  static constexpr std::string_view name = "softmax_backward";
  constexpr void list_operands(auto& list) {
    softmax_options.list_operands(list);
    list.reads(probabilities, dropped_gradient, scores).writes(score_gradient);
  }
};

// out[r, key] is 0 where query r sees the key, and -infinity elsewhere. fp32. It has one sample's
// rows, or those of all samples if the visibility has positions or documents.
struct BuildMask {
  Visibility visibility;
  Tensor out;

  static constexpr std::string_view name = "build_mask";
  constexpr void list_operands(auto& list) {
    visibility.list_operands(list);
    list.writes(out);
  }
};

// cache[s * capacity + positions[r]] = x[r], for each row r of each sample s.
struct StoreCache {
  int samples = 0;
  Tensor x;
  Tensor positions;
  Tensor cache;

  static constexpr std::string_view name = "store_cache";
  constexpr void list_operands(auto& list) { list.reads(x, positions).updates(cache); }
};

using AttentionKernels = Group<DrawDropout, FlashAttention, FlashAttentionBackward, SinkBackward,
                               HeadProduct, Softmax, SoftmaxBackward, BuildMask, StoreCache>;

}  // namespace plait::kernel
