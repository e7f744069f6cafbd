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

// The same for a cache in 16 bits.
template <class Element>
void weighted_sum_of_values(const float* weights, MatrixOf<Element> values, Range keys, float* out,
                            Index size) {
  std::fill_n(out, size, 0.0F);
  for (Index key = keys.begin; key < keys.end; ++key) {
    for_vectors(size, [=, weight = splat(weights[key])](auto part) {
      part.write(out, multiply_add(weight, read_as_floats(part, values.row(key)), part.read(out)));
    });
  }
}

// Flash attention for so few queries that they would not fill a vector. Reads the cache in place.
void decode(const kernel::FlashAttention& k, const Team& team) {
  const kernel::HeadLayout& layout = k.layout;
  const kernel::HeadLayout values = layout.of_values();
  const Index cycles = ScoreRow(layout, k.softmax_options, 0).keys.size() * layout.head_size;
  for_rows(team, k.log_sum_exp.size(), cycles, [&](Index r, Worker worker) {
    const ScoreRow row(layout, k.softmax_options, r);
    float* scores = worker.take(layout.keys);
    const Matrix query =
        as_floats(head_of_queries(k.q, layout, row.sample, row.head).slice_row(row.query),
                  {worker.take(layout.head_size)});
    Staging rows(worker);
    float* out = rows.write(head_of_queries(k.out, values, row.sample, row.head), row.query);
    with_elements(
        head_of_keys(k.k, layout, row.sample, row.head), [&]<class Key>(MatrixOf<Key> keys) {
          multiply_by_dots<Key>(
              {query, keys.from(row.keys.begin, 0), layout.head_size, {scores + row.keys.begin, 0}},
              1, row.keys.size());
        });
    k.log_sum_exp.data<float>()[r] = softmax_row(k.softmax_options, row, scores, scores);
    with_elements(head_of_keys(k.v, values, row.sample, row.head), [&](auto cached) {
      weighted_sum_of_values(scores, cached, row.keys, out, layout.value_size);
    });
  });
}

}  // namespace
}  // namespace plait::cpu
