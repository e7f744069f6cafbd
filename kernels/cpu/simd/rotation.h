#pragma once

// The rotary embedding, alone and with QK-norm. A token's heads stay in the cache between the two.

#include "kernels/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

void run(const kernel::TabulateAngles& k, const Context& context) {
  const Index pairs = k.frequencies.columns;
  for_rows(context.team, k.out.rows, 40 * pairs, [&](Index r, const Worker&) {
    const float position = k.positions.data<std::int32_t>()[r];
    float* out = k.out.row<float>(r);
    for (Index pair = 0; pair < pairs; ++pair) {
      const float angle = position * k.frequencies.data<float>()[pair];
      out[pair] = k.amplitude * std::cos(angle);
      out[pairs + pair] = k.amplitude * std::sin(angle);
    }
  });
}

void rotate_row(const kernel::Rotate& k, Index r, const Worker& worker) {
  Staging rows(worker);
  const float* heads = rows.read(k.x, r);
  float* turned = rows.write(k.out, r);
  const Index pairs = k.pairs();
  const float* cosines = k.angles.row<float>(r);
  const float* sines = cosines + pairs;
  const float direction = k.inverse ? -1 : 1;
  for (Index first = 0; first < k.x.columns; first += k.head_size) {
    const float* x = heads + first;
    float* out = turned + first;
    if (out != x) std::copy(x + 2 * pairs, x + k.head_size, out + 2 * pairs);
    if (k.interleaved) {
      for (Index pair = 0; pair < pairs; ++pair) {
        const float a = x[2 * pair], b = x[2 * pair + 1], sine = direction * sines[pair];
        out[2 * pair] = a * cosines[pair] - b * sine;
        out[2 * pair + 1] = b * cosines[pair] + a * sine;
      }
      continue;
    }
    for_vectors(pairs, [=](auto part) {
      const Floats a = part.read(x), b = part.read(x + pairs), sine = direction * part.read(sines);
      part.write(out, a * part.read(cosines) - b * sine);
      part.write(out + pairs, b * part.read(cosines) + a * sine);
    });
  }
}

void run(const kernel::Rotate& k, const Context& context) {
  for_rows(context.team, k.x.rows, k.x.columns,
           [&](Index r, const Worker& worker) { rotate_row(k, r, worker); });
}

void run(const kernel::NormalizeRotate& k, const Context& context) {
  for_rows(context.team, k.rotate.x.rows, 2 * k.rotate.x.columns,
           [&](Index r, const Worker& worker) {
             normalize_row(k.queries, r, worker);
             normalize_row(k.keys, r, worker);
             rotate_row(k.rotate, r, worker);
           });
}

void run(const kernel::NormalizeRotateBackward& k, const Context& context) {
  const auto norms_in = [&](Worker& worker) {
    return std::array{NormGradients(k.queries, worker), NormGradients(k.keys, worker)};
  };
  const int workers = context.team.workers_for(2 * k.rotate.x.size());
  context.team.run(workers, [&](Worker& worker) {
    const auto norms = norms_in(worker);
    for (const NormGradients& norm : norms) norm.clear();
    const Range rows = worker.share(k.rotate.x.rows);
    for (Index r = rows.begin; r < rows.end; ++r) {
      rotate_row(k.rotate, r, worker);
      for (const NormGradients& norm : norms) norm.run_row(r, worker);
    }
  });
  for (int index = 0; index < workers; ++index) {
    Worker worker = context.team.worker(index, workers);
    for (const NormGradients& norm : norms_in(worker)) norm.store(worker);
  }
}

}  // namespace
}  // namespace plait::cpu
