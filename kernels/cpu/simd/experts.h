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

template <class T>
void combine(const kernel::CombineRouted& k, const Context& context) {
  const Index width = k.out.columns;
  const Index choices = k.routing.of_tokens.columns;
  for_rows(context.team, k.out.rows, choices * width / 4, [&](Index token, const Worker&) {
    T* out = k.out.row<T>(token);
    bool adds = k.accumulate;
    for (Index choice = 0; choice < choices; ++choice) {
      const Index row = k.routing.row_of(token, choice);
      if (row >= 0 && row < k.x.rows)
        sum_into(k.x.row<T>(row), out, width, std::exchange(adds, true));
    }
    if (!adds) std::fill_n(out, width, T{});
  });
}

void run(const kernel::CombineRouted& k, const Context& context) {
  if (k.accumulate && k.routing.filled(k.x.rows) == 0) return;
  k.out.type == DType::i64 ? combine<std::int64_t>(k, context) : combine<float>(k, context);
}

void run(const kernel::ActivateRouted& k, const Context& context) {
  const Index width = k.out.columns;
  const Index rows = k.routing.filled(k.x.rows);
  if (rows == 0) return;
  for_rows(context.team, rows, 2 * width, [&](Index r, const Worker&) {
    activate_row({k.function, k.gated, k.x, k.out}, r, {0, width});
    scale_row(k.out.row<float>(r), element_of(k.gates, k.routing, r), k.out.row<float>(r), width);
  });
}

// The first columns of `x_gradient` hold the activation, and then the gradient that reaches it.
void run(const kernel::ActivateRoutedBackward& k, const Context& context) {
  const Index width = k.out_gradient.columns;
  const Index rows = k.routing.filled(k.x.rows);
  if (rows == 0) return;
  const Tensor staging = k.x_gradient.slice_columns({0, width});
  for_rows(context.team, rows, 4 * width, [&](Index r, const Worker&) {
    const float* gradient = k.out_gradient.row<float>(r);
    float* staged = staging.row<float>(r);
    activate_row({k.function, k.gated, k.x, staging}, r, {0, width});
    const auto term = [=](auto part) { return part.read(gradient) * part.read(staged); };
    if (k.grid) {
      element_of<std::int64_t>(k.gate_gradient, k.routing, r) =
          VectorGrid(k.grid).sum_of(width, term);
    } else {
      element_of(k.gate_gradient, k.routing, r) = sum_of(width, term);
    }
    scale_row(gradient, element_of(k.gates, k.routing, r), staged, width);
    activate_row_backward({k.function, k.gated, staging, k.x, k.x_gradient}, r, {0, width});
  });
}

}  // namespace
}  // namespace plait::cpu
