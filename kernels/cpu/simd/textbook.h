#pragma once

// Textbook attention, one row of scores at a time.

#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/matmul.h"

namespace plait::cpu {
namespace {

// [queries, head_size].
inline Tensor head_of_queries(const Tensor& x, const kernel::HeadLayout& layout, Index sample,
                              Index head) {
  return x.slice({Range{0, layout.queries}.shifted(sample * layout.queries),
                  Range{0, layout.head_size}.shifted(head * layout.head_size)});
}

// [keys, head_size]: the keys or values that the query head `head` attends to.
inline Tensor head_of_keys(const Tensor& x, const kernel::HeadLayout& layout, Index sample,
                           int head) {
  return x.slice(
      {Range{0, layout.keys}.shifted(sample * layout.keys),
       Range{0, layout.head_size}.shifted(layout.key_value_head(head) * layout.head_size)});
}

kernel::Matmul product_of(const kernel::HeadProduct& k, Index sample, int head) {
  using Into = kernel::HeadProduct::Into;
  const kernel::HeadLayout& layout = k.layout;
  const Index first = (sample * layout.heads + head) * layout.queries;
  const Tensor scores = k.scores.slice_rows({first, first + layout.queries});
  const Tensor per_query = head_of_queries(k.per_query, layout, sample, head);
  const Tensor per_key = head_of_keys(k.per_key, layout, sample, head);
  if (k.into == Into::scores) return {per_query, false, per_key, true, {}, scores};
  if (k.into == Into::per_query) return {scores, false, per_key, false, {}, per_query};
  return {scores, true, per_query, false, {}, per_key, !layout.starts_group(head)};
}

void run(const kernel::HeadProduct& k, const Context& context) {
  const kernel::HeadLayout& layout = k.layout;
  const Index cycles = Index{layout.queries} * layout.keys * layout.head_size / 16;
  // Heads that add to the same keys stay with the worker of the first.
  const auto follows = [&](int head) {
    return k.into == kernel::HeadProduct::Into::per_key && !layout.starts_group(head);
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
  ScoreRow(const kernel::HeadLayout& layout, const kernel::SoftmaxOptions& options, Index r)
      : sample(r / layout.queries / layout.heads),
        head(r / layout.queries % layout.heads),
        query(r % layout.queries),
        token(sample * layout.queries + query),
        keys{0, layout.keys} {
    if (options.explicit_mask) {
      mask = options.explicit_mask.row<float>(token % options.explicit_mask.rows);
    } else {
      keys = seen_keys(options.visibility, layout.keys, token, query);
    }
  }

  Index sample;
  int head;
  Index query;
  Index token;  // Its row among the queries.
  Range keys;
  const float* mask = nullptr;
};

// tanh(scale * score / soft_cap), and its derivative by its argument.
inline Activated capped(const kernel::SoftmaxOptions& options, Floats scores) {
  return evaluate<Activation::tanh>(scores * (options.scale / options.soft_cap));
}

// Turns the scores of `row.keys` into probabilities, and returns their log-sum-exp.
float softmax_row(const kernel::SoftmaxOptions& options, const ScoreRow& row, const float* scores,
                  float* out) {
  const Index count = row.keys.size();
  scores += row.keys.begin;
  out += row.keys.begin;
  float scale = options.scale;
  if (options.soft_cap > 0) {
    for_vectors(count,
                [&](auto part) { part.write(out, capped(options, part.read(scores)).value); });
    scores = out;
    scale = options.soft_cap;
  }
  for_vectors(count, [=, mask = row.mask](auto part) {
    const Floats score = part.read(scores) * scale;
    part.write(out, mask == nullptr ? score : score + part.read(mask));
  });
  const float sink = options.sinks ? element(options.sinks, row.token, row.head) : -infinity;
  return softmax(out, out, count, options.fast_exponential, sink);
}

// Null without dropout.
inline const std::uint16_t* draw_row(const Dropout& dropout, const kernel::SoftmaxOptions& options,
                                     const ScoreRow& row, Index keys, Worker worker) {
  if (!dropout) return nullptr;
  return dropout.draw_scores(row.sample, options.first_dropout_head + row.head, row.query, keys,
                             worker.take(keys + Dropout::spare));
}

void run(const kernel::Softmax& k, const Context& context) {
  const Dropout dropout(k.softmax_options.dropout);
  const Index keys = k.layout.keys;
  for_rows(context.team, k.scores.rows, 2 * keys, [&](Index r, const Worker& worker) {
    const ScoreRow row(k.layout, k.softmax_options, r);
    Staging rows(worker);
    float* probabilities = rows.write(k.probabilities, r);
    std::fill(probabilities, probabilities + row.keys.begin, 0.0F);
    const float log_sum_exp =
        softmax_row(k.softmax_options, row, rows.read(k.scores, r), probabilities);
    if (k.log_sum_exp) k.log_sum_exp.data<float>()[r] = log_sum_exp;
    std::fill(probabilities + row.keys.end, probabilities + keys, 0.0F);
    if (!dropout) return;
    float* dropped = rows.write(k.dropped, r);
    const std::uint16_t* bits =
        draw_row(dropout, k.softmax_options, row, row.keys.end, rows.worker());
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
    Staging rows(worker);
    const float* scores = rows.read(k.scores, r);
    const float* probabilities = rows.read(k.probabilities, r);
    const float* dropped_gradient = rows.read(k.dropped_gradient, r);
    float* out = rows.write(k.score_gradient, r);
    const std::uint16_t* bits =
        draw_row(dropout, k.softmax_options, {k.layout, {}, r}, keys, rows.worker());
    const float mean_gradient = sum_of(keys, [=](auto part) {
      Floats gradient = part.read(dropped_gradient);
      if (bits != nullptr) gradient *= dropout.factors(bits + part.first);
      part.write(out, gradient);
      return gradient * part.read(probabilities);
    });
    for_vectors(keys, [=, scale = k.softmax_options.scale](auto part) {
      part.write(out, (part.read(out) - mean_gradient) * part.read(probabilities) * scale);
    });
    if (!k.scores) return;
    for_vectors(keys, [&](auto part) {
      part.write(out, part.read(out) * capped(k.softmax_options, part.read(scores)).derivative);
    });
  });
}

void run(const kernel::SinkBackward& k, const Context& context) {
  const Index size = k.layout.value_size;
  for_rows(context.team, k.log_sum_exp.size(), size + 32, [&](Index r, const Worker& worker) {
    const ScoreRow row(k.layout, {}, r);
    const Range features = Range{0, size}.shifted(row.head * size);
    Staging rows(worker);
    const float sink = element(k.sinks, row.token, row.head);
    *rows.write(k.sink_gradient, row.token, {row.head, row.head + 1}) =
        -std::exp(sink - k.log_sum_exp.data<float>()[r]) *
        dot(rows.read(k.out, row.token, features), rows.read(k.out_gradient, row.token, features),
            size);
  });
}

}  // namespace
}  // namespace plait::cpu
