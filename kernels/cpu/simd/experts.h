#pragma once

// A mixture of experts: the grouped GEMM, the gated activation and the combine.

#include "kernels/cpu/simd/matmul.h"

namespace plait::cpu {
namespace {

using routing_steps::element_of;

// All workers share each expert's product, so no routing leaves one of them idle.
void run(const kernel::GroupedMatmul& k, const Context& context) {
  const kernel::Routing& routing = k.routing;
  const Index weights = (k.transpose_a ? k.out : k.b).size() / routing.experts;
  const Index cycles = routing.filled(k.a.rows) * weights / 16 + (k.accumulate ? 0 : weights);
  context.team.run(context.team.workers_for(cycles), [&](const Worker& worker) {
    for (Index expert = 0; expert < routing.experts; ++expert) {
      FusedMatmul own{k.of_expert(expert)};
      if (k.transpose_a && k.grid) {
        own.leaf_starts = {&kernel::Routing::at(routing.offsets, 0, expert * routing.leaves()),
                           static_cast<std::size_t>(routing.leaves() + 1)};
        own.first_term = routing.first + routing.rows_of(expert, k.a.rows).begin;
      }
      if (own.matmul.a.rows > 0) {
        multiply_block(own, block_of(own.matmul, worker), context, worker);
      } else if (k.transpose_a && !k.accumulate) {
        const Range rows = worker.share(own.matmul.out.rows);
        for (Index r = rows.begin; r < rows.end; ++r) {
          const Tensor row = own.matmul.out.slice_row(r);
          std::memset(row.data(), 0, row.bytes());
        }
      }
    }
  });
}

// `row_of` gives one of x's rows, in the type of `out`.
template <class T>
void combine(const kernel::CombineRouted& k, Index token, T* out, const auto& row_of) {
  bool adds = k.accumulate;
  for (Index choice = 0; choice < k.routing.of_tokens.columns; ++choice) {
    const Index row = k.routing.row_of(token, choice);
    if (row >= 0 && row < k.x.rows)
      sum_into(row_of(row), out, k.out.columns, std::exchange(adds, true));
  }
  if (!adds) std::fill_n(out, k.out.columns, T{});
}

void run(const kernel::CombineRouted& k, const Context& context) {
  if (k.accumulate && k.routing.filled(k.x.rows) == 0) return;
  const Index cycles = k.routing.of_tokens.columns * k.out.columns / 4;
  for_rows(context.team, k.out.rows, cycles, [&](Index token, const Worker& worker) {
    if (k.out.type == DType::i64) {
      return combine(k, token, k.out.row<std::int64_t>(token),
                     [&](Index row) { return k.x.row<std::int64_t>(row); });
    }
    Staging rows(worker);
    combine(k, token, k.accumulate ? rows.update(k.out, token) : rows.write(k.out, token),
            [&](Index row) { return Staging(rows.worker()).read(k.x, row); });
  });
}

// What the clamp makes of x, in the worker's scratch. It is kernel::Clamp's arithmetic on vectors.
Halves<const float> clamped(const kernel::Clamp& clamp, Halves<const float> x, Index width,
                            Worker& worker) {
  if (clamp.limit == 0) return x;
  const Halves<float> out = {worker.take(width), worker.take(width)};
  const Floats limit = splat(clamp.limit);
  for_vectors(width, [=](auto part) {
    part.write(out.gate, clamp.slope * minimum(limit, part.read(x.gate)));
    const Floats value = maximum(-limit, minimum(limit, part.read(x.value)));
    part.write(out.value, (value + 1) * (1 / clamp.slope));
  });
  return {out.gate, out.value};
}

void back_through_clamp(const kernel::Clamp& clamp, Halves<const float> x, Halves<float> gradient,
                        Index width) {
  if (clamp.limit == 0) return;
  for_vectors(width, [=](auto part) {
    const Floats value = part.read(x.value);
    const Floats d_gate = part.read(gradient.gate) * clamp.slope;
    const Floats d_value = part.read(gradient.value) * (1 / clamp.slope);
    part.write(gradient.gate, part.read(x.gate) > clamp.limit ? Floats{} : d_gate);
    part.write(gradient.value, maximum(-value, value) > clamp.limit ? Floats{} : d_value);
  });
}

void run(const kernel::ActivateRouted& k, const Context& context) {
  const Index width = k.out.columns;
  const Index filled = k.routing.filled(k.x.rows);
  if (filled == 0) return;
  for_rows(context.team, filled, 2 * width, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    float* out = rows.write(k.out, r);
    const Halves<const float> x = read_halves(rows, k.x, k.gated, r, {0, width});
    activate(k.function, clamped(k.clamp, x, width, rows.worker()), out, width);
    scale_row(out, element_of(k.gates, k.routing, r), out, width);
  });
}

// The first columns of `x_gradient` hold the activation, and then the gradient that reaches it.
void run(const kernel::ActivateRoutedBackward& k, const Context& context) {
  const Index width = k.out_gradient.columns;
  const Index filled = k.routing.filled(k.x.rows);
  if (filled == 0) return;
  for_rows(context.team, filled, 4 * width, [&](Index r, const Worker& worker) {
    Staging rows(worker);
    const Halves<const float> given = read_halves(rows, k.x, k.gated, r, {0, width});
    const Halves<const float> x = clamped(k.clamp, given, width, rows.worker());
    const float* gradient = rows.read(k.out_gradient, r);
    const Halves<float> x_gradient = write_halves(rows, k.x_gradient, k.gated, r, {0, width});
    float* staged = x_gradient.gate;
    activate(k.function, x, staged, width);
    const auto term = [=](auto part) { return part.read(gradient) * part.read(staged); };
    if (k.grid) {
      element_of<std::int64_t>(k.gate_gradient, k.routing, r) =
          VectorGrid(k.grid).sum_of(width, term);
    } else {
      element_of(k.gate_gradient, k.routing, r) = sum_of(width, term);
    }
    scale_row(gradient, element_of(k.gates, k.routing, r), staged, width);
    activate_backward(k.function, x, staged, x_gradient, width);
    back_through_clamp(k.clamp, given, x_gradient, width);
  });
}

}  // namespace
}  // namespace plait::cpu
