#pragma once

// Attention one row of scores at a time: the textbook kernels, and decoding.

#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/matmul.h"

namespace plait::cpu {
namespace {

inline Matrix head_of_queries(const Tensor& x, const kernel::HeadLayout& layout, Index sample,
                              Index head) {
  return matrix_of(x).from(sample * layout.queries, head * layout.head_size);
}

// The keys or values that the query head `head` attends to.
inline Matrix head_of_keys(const Tensor& x, const kernel::HeadLayout& layout, Index sample,
                           int head) {
  return matrix_of(x).from(sample * layout.keys, layout.key_value_head(head) * layout.head_size);
}

inline bool starts_group(const kernel::HeadLayout& layout, int head) {
  return head == 0 || layout.key_value_head(head) != layout.key_value_head(head - 1);
}

inline Tensor tensor_of(Matrix x, Index rows, Index columns) {
  Tensor tensor = Tensor::at(x.data, DType::f32, rows, columns);
  tensor.stride = x.stride;
  return tensor;
}

kernel::Matmul product_of(const kernel::HeadProduct& k, Index sample, int head) {
  using Into = kernel::HeadProduct::Into;
  const kernel::HeadLayout& layout = k.layout;
  const Index first = (sample * layout.heads + head) * layout.queries;
  const Tensor scores = k.scores.slice_rows({first, first + layout.queries});
  const Tensor per_query = tensor_of(head_of_queries(k.per_query, layout, sample, head),
                                     layout.queries, layout.head_size);
  const Tensor per_key =
      tensor_of(head_of_keys(k.per_key, layout, sample, head), layout.keys, layout.head_size);
  if (k.into == Into::scores) return {per_query, false, per_key, true, {}, scores};
  if (k.into == Into::per_query) return {scores, false, per_key, false, {}, per_query};
  return {scores, true, per_query, false, {}, per_key, !starts_group(layout, head)};
}

void run(const kernel::HeadProduct& k, const Context& context) {
  const kernel::HeadLayout& layout = k.layout;
  const Index cycles = Index{layout.queries} * layout.keys * layout.head_size / 16;
  // Heads that add to the same keys stay with the worker of the first.
  const auto follows = [&](int head) {
    return k.into == kernel::HeadProduct::Into::per_key && !starts_group(layout, head);
  };
  for_rows(context.team, layout.samples * layout.heads, cycles, [&](Index i, const Worker& worker) {
    int head = i % layout.heads;
    if (follows(head)) return;
    do {
      const kernel::Matmul product = product_of(k, i / layout.heads, head);
      multiply_block({product}, {{0, product.out.rows}, {0, product.out.columns}}, context, worker);
    } while (++head < layout.heads && follows(head));
  });
}

// What one row of the scores belongs to, and the keys that it needs computed.
struct ScoreRow {
  ScoreRow(const kernel::HeadLayout& layout, const kernel::SoftmaxOptions& w, Index r)
      : sample(r / layout.queries / layout.heads),
        head(r / layout.queries % layout.heads),
        query(r % layout.queries),
        keys{0, layout.keys} {
    const Index token = sample * layout.queries + query;
    if (w.explicit_mask) {
      mask = w.explicit_mask.row<float>(token % w.explicit_mask.rows);
    } else {
      keys = seen_keys(w.visibility, layout.keys, token, query);
    }
  }

  Index sample;
  int head;
  Index query;
  Range keys;
  const float* mask = nullptr;
};

// Turns the scores of `row.keys` into probabilities, and returns their log-sum-exp.
float softmax_row(const kernel::SoftmaxOptions& w, const ScoreRow& row, const float* scores,
                  float* out) {
  const Index count = row.keys.size();
  scores += row.keys.begin;
  out += row.keys.begin;
  for_vectors(count, [=, scale = w.scale, mask = row.mask](auto part) {
    const Floats score = part.read(scores) * scale;
    part.write(out, mask == nullptr ? score : score + part.read(mask));
  });
  return softmax(out, out, count, w.fast_exponential);
}

// Null without dropout.
inline const std::uint16_t* draw_row(const Dropout& dropout, const kernel::SoftmaxOptions& w,
                                     const ScoreRow& row, Index keys, Worker worker) {
  if (!dropout) return nullptr;
  return dropout.draw_scores(row.sample, w.first_dropout_head + row.head, row.query, keys,
                             worker.take(keys + Dropout::spare));
}

void run(const kernel::Softmax& k, const Context& context) {
  const Dropout dropout(k.softmax_options.dropout);
  const Index keys = k.layout.keys;
  for_rows(context.team, k.scores.rows, 2 * keys, [&](Index r, const Worker& worker) {
    const ScoreRow row(k.layout, k.softmax_options, r);
    float* probabilities = k.probabilities.row<float>(r);
    std::fill(probabilities, probabilities + row.keys.begin, 0.0F);
    softmax_row(k.softmax_options, row, k.scores.row<float>(r), probabilities);
    std::fill(probabilities + row.keys.end, probabilities + keys, 0.0F);
    if (!dropout) return;
    const std::uint16_t* bits = draw_row(dropout, k.softmax_options, row, row.keys.end, worker);
    float* dropped = k.dropped.row<float>(r);
    for_vectors(row.keys.end, [=](auto part) {
      part.write(dropped, part.read(probabilities) * dropout.factors(bits + part.first));
    });
    std::fill(dropped + row.keys.end, dropped + keys, 0.0F);
  });
}

void run(const kernel::SoftmaxBackward& k, const Context& context) {
  const Dropout dropout(k.softmax_options.dropout);
  const Index keys = k.layout.keys;
  for_rows(context.team, k.probabilities.rows, 2 * keys, [&](Index r, const Worker& worker) {
    const std::uint16_t* bits =
        draw_row(dropout, k.softmax_options, {k.layout, {}, r}, keys, worker);
    const float* probabilities = k.probabilities.row<float>(r);
    const float* dropped_gradient = k.dropped_gradient.row<float>(r);
    float* out = k.score_gradient.row<float>(r);
    const float mean_gradient = sum_of(keys, [=](auto part) {
      Floats gradient = part.read(dropped_gradient);
      if (bits != nullptr) gradient *= dropout.factors(bits + part.first);
      part.write(out, gradient);
      return gradient * part.read(probabilities);
    });
    for_vectors(keys, [=, scale = k.softmax_options.scale](auto part) {
      part.write(out, (part.read(out) - mean_gradient) * part.read(probabilities) * scale);
    });
  });
}

// out = the sum of weights[key] * values[key] over `keys`.
void weighted_sum_of_values(const float* weights, Matrix values, Range keys, float* out,
                            Index size) {
  const Index whole = size / lanes * lanes;
  multiply_padded({{weights + keys.begin, 0, 1}, values.from(keys.begin, 0), keys.size(), {out, 0}},
                  1, whole);
  if (whole == size) return;
  const RowEnd end{whole, size - whole};
  Floats sum = {};
  for (Index key = keys.begin; key < keys.end; ++key) {
    sum = multiply_add(splat(weights[key]), end.read(values.row(key)), sum);
  }
  end.write(out, sum);
}

// Flash attention for so few queries that they would not fill a vector. Reads the cache in place.
void decode(const kernel::FlashAttention& k, const Team& team) {
  const kernel::HeadLayout& layout = k.layout;
  const Index cycles = ScoreRow(layout, k.softmax_options, 0).keys.size() * layout.head_size;
  for_rows(team, k.log_sum_exp.size(), cycles, [&](Index r, Worker worker) {
    const ScoreRow row(layout, k.softmax_options, r);
    float* scores = worker.take(layout.keys);
    multiply_by_dots({head_of_queries(k.q, layout, row.sample, row.head).from(row.query, 0),
                      head_of_keys(k.k, layout, row.sample, row.head).from(row.keys.begin, 0),
                      layout.head_size,
                      {scores + row.keys.begin, 0}},
                     1, row.keys.size());
    k.log_sum_exp.data<float>()[r] = softmax_row(k.softmax_options, row, scores, scores);
    weighted_sum_of_values(scores, head_of_keys(k.v, layout, row.sample, row.head), row.keys,
                           head_of_queries(k.out, layout, row.sample, row.head).row(row.query),
                           layout.head_size);
  });
}

}  // namespace
}  // namespace plait::cpu
