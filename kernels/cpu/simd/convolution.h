#pragma once

// The causal convolution. Its vectors run along the channels.

#include "kernels/cpu/simd/staging.h"

namespace plait::cpu {
namespace {

// Calls job(chunk, taps, worker) for each chunk of tokens. `taps` has a row of weights for each
// lag.
template <class Job>
void for_chunks(const Team& team, const kernel::Sequences& sequences, const Tensor& weight,
                Job job) {
  const Index chunks = sequences.samples * sequences.chunks();
  const Index cycles = sequences.samples * sequences.length * weight.size() / 4;
  team.run(std::min<Index>(team.workers_for(cycles), chunks), [&](Worker& worker) {
    const Matrix taps = take_matrix(worker, weight.columns, weight.rows);
    transpose(matrix_of(weight), taps, weight.rows, weight.columns);
    const Range own = worker.share(chunks);
    for (Index chunk = own.begin; chunk < own.end; ++chunk) {
      job(chunk, Matrix{taps.row(weight.columns - 1), -taps.stride}, worker);
    }
  });
}

inline void add_products(const float* a, const float* b, float* out, Index count) {
  for_vectors(count, [=](auto part) {
    part.write(out, multiply_add(part.read(a), part.read(b), part.read(out)));
  });
}

void run(const kernel::Convolve& k, const Context& context) {
  for_chunks(context.team, k.sequences, k.weight, [&](Index chunk, Matrix taps, Worker worker) {
    const Range tokens = k.sequences.rows_of(chunk);
    for (Index r = tokens.begin; r < tokens.end; ++r) {
      Staging rows(worker);
      float* out = rows.write(k.out, r);
      std::fill_n(out, k.x.columns, 0.0F);
      for (Index lag = 0; lag < k.lags_of(r); ++lag) {
        Staging source(rows.worker());
        const bool is_here = lag <= r % k.sequences.length;
        add_products(
            taps.row(lag),
            is_here ? source.read(k.x, r - lag) : source.read(k.history, k.history_row(r, lag)),
            out, k.x.columns);
      }
    }
  });
  for (Index r = 0; k.history && r < k.x.rows; ++r) {
    if (!k.is_remembered(r)) continue;
    const Tensor row = k.x.slice_row(r);
    std::memcpy(k.history.slice_row(k.history_row(r)).data(), row.data(), row.bytes());
  }
}

void run(const kernel::ConvolveBackward& k, const Context& context) {
  const Index channels = k.x.columns;
  const Index width = k.weight.columns;
  for_chunks(context.team, k.sequences, k.weight, [&](Index chunk, Matrix taps, Worker worker) {
    const Matrix terms = {take_zeros(worker, width * channels), channels};
    const Range tokens = k.sequences.rows_of(chunk);
    for (Index r = tokens.begin; r < tokens.end; ++r) {
      Staging rows(worker);
      const float* x = rows.read(k.x, r);
      float* dx = rows.write(k.x_gradient, r);
      std::fill_n(dx, channels, 0.0F);
      for (Index lag = 0; lag < width && k.reaches(r, lag); ++lag) {
        const float* dy = Staging(rows.worker()).read(k.out_gradient, r + lag);
        add_products(taps.row(lag), dy, dx, channels);
        if (k.weight_terms) add_products(x, dy, terms.row(width - 1 - lag), channels);
      }
    }
    if (k.weight_terms)
      transpose(terms, {k.weight_terms.row<float>(chunk), width}, width, channels);
  });
}

}  // namespace
}  // namespace plait::cpu
