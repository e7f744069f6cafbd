#pragma once

// Attention for the next token of each sample.

#include "kernels/cpu/simd/textbook.h"

namespace plait::cpu {
namespace {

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
  const kernel::HeadLayout values = layout.of_values();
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
    weighted_sum_of_values(scores, head_of_keys(k.v, values, row.sample, row.head), row.keys,
                           head_of_queries(k.out, values, row.sample, row.head).row(row.query),
                           layout.value_size);
  });
}

}  // namespace
}  // namespace plait::cpu
