// A mixture of experts: the dispatch, the gated activation and the combine.

#include "kernels/cuda/own/activation_functions.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"
#include "kernels/routing_steps.h"

namespace plait::cuda::own {
namespace {

using routing_steps::element_of;

// Blocks take the rows in turn, so that a launch with nothing to do ends at once.
Grid blocks_for_rows(const Queue& queue, const Tensor& shape) {
  Grid grid = block_per_row(shape);
  grid.blocks = std::min(grid.blocks, queue.chip().multiprocessors * Index{16});
  return grid;
}

template <class Visit>
PLAIT_DEVICE void for_own_rows(Index rows, Visit visit) {
  for (Index row = block_index(); row < rows; row += block_count()) visit(row);
}

template <class T>
void gather(Queue& queue, const kernel::GatherRouted& k) {
  const kernel::Routing routing = k.routing;
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  launch<most_row_threads>(queue, blocks_for_rows(queue, k.out), [=] PLAIT_LAMBDA() {
    for_own_rows(routing.filled(out.rows), [&](Index row) {
      const Index token = routing.token_of(row);
      for_own_vecs(out.columns, [&](Index c) { out.store(row, c, x.load(token, c)); });
    });
  });
}

template <class T>
void combine(Queue& queue, const kernel::CombineRouted& k) {
  const kernel::Routing routing = k.routing;
  const bool accumulate = k.accumulate;
  const auto x = Matrix<T>::of(k.x), out = Matrix<T>::of(k.out);
  launch<most_row_threads>(queue, blocks_for_rows(queue, k.out), [=] PLAIT_LAMBDA() {
    if (accumulate && routing.filled(x.rows) == 0) return;
    for_own_rows(out.rows, [&](Index token) {
      const auto for_each_row = [&](auto visit) {
        for (Index choice = 0; choice < routing.of_tokens.columns; ++choice) {
          const Index row = routing.row_of(token, choice);
          if (row >= 0 && row < x.rows) visit(row);
        }
      };
      if constexpr (std::is_same_v<T, std::int64_t>) {
        for (Index c = thread_index(); c < out.columns; c += thread_count()) {
          T sum = accumulate ? out.at(token, c) : 0;
          for_each_row([&](Index row) { sum += x.at(row, c); });
          out.at(token, c) = sum;
        }
      } else {
        for_own_vecs(out.columns, [&](Index c) {
          float sums[vec_size] = {};
          const auto add = [&](const Vec8<T>& term) {
            for_vec([&](int i) { sums[i] += term[i]; });
          };
          if (accumulate) add(out.load(token, c));
          for_each_row([&](Index row) { add(x.load(row, c)); });
          out.fill(token, c, [&](int i) { return sums[i]; });
        });
      }
    });
  });
}

// Eight columns of the two factors of a routed row's result.
struct Factors {
  Activated gate;
  Activated value;
};

// Without a clamp, no register or instruction is spent on one.
template <bool clamps, class T>
PLAIT_DEVICE Factors factors_of(Activation function, const kernel::Clamp& clamp, const Halves<T>& x,
                                Index row, Index column) {
  const Vec8<T> gate = x.gate.load(row, column), value = x.value.load(row, column);
  Factors factors;
  factors.gate = evaluate(
      function, Vec8<float>::of([&](int i) { return clamps ? clamp.gate(gate[i]) : gate[i]; }));
  for_vec([&](int i) {
    if (clamps) factors.gate.derivative[i] *= clamp.gate_derivative(gate[i]);
    factors.value.value[i] = clamps ? clamp.value(value[i]) : x.value ? value[i] : 1;
    factors.value.derivative[i] = clamps ? clamp.value_derivative(value[i]) : 1;
  });
  return factors;
}

template <class T, bool clamps>
void activate(Queue& queue, const kernel::ActivateRouted& k) {
  const auto x = Halves<T>::of(k.x, k.gated);
  const auto out = Matrix<T>::of(k.out);
  launch<most_row_threads>(queue, blocks_for_rows(queue, k.out), [=] PLAIT_LAMBDA() {
    for_own_rows(k.routing.filled(out.rows), [&](Index row) {
      const float gate = element_of(k.gates, k.routing, row);
      for_own_vecs(out.columns, [&](Index c) {
        const Factors f = factors_of<clamps>(k.function, k.clamp, x, row, c);
        out.fill(row, c, [&](int i) { return f.gate.value[i] * f.value.value[i] * gate; });
      });
    });
  });
}

template <class T, bool clamps>
void activate_backward(Queue& queue, const kernel::ActivateRoutedBackward& k) {
  const auto gradient = Matrix<T>::of(k.out_gradient);
  const auto x = Halves<T>::of(k.x, k.gated), out = Halves<T>::of(k.x_gradient, k.gated);
  launch<most_row_threads, clamps ? 1 : 0>(
      queue, blocks_for_rows(queue, k.out_gradient), [=] PLAIT_LAMBDA() {
        for_own_rows(k.routing.filled(gradient.rows), [&](Index row) {
          const float gate = element_of(k.gates, k.routing, row);
          float sum = 0;
          std::int64_t steps = 0;
          for_own_vecs(gradient.columns, [&](Index c) {
            const Vec8<T> dy = gradient.load(row, c);
            const Factors factors = factors_of<clamps>(k.function, k.clamp, x, row, c);
            const Activated &f = factors.gate, &value = factors.value;
            for_vec([&](int i) {
              const float term = dy[i] * (f.value[i] * value.value[i]);
              sum += term;
              if (k.grid) steps += k.grid.steps(term);
            });
            out.gate.fill(row, c,
                          [&](int i) { return dy[i] * gate * f.derivative[i] * value.value[i]; });
            out.value.fill(row, c,
                           [&](int i) { return dy[i] * gate * f.value[i] * value.derivative[i]; });
          });
          if (k.grid) {
            steps = reduce_block(steps, Add{});
            if (thread_index() == 0)
              element_of<std::int64_t>(k.gate_gradient, k.routing, row) = steps;
          } else {
            sum = reduce_block(sum, Add{});
            if (thread_index() == 0) element_of(k.gate_gradient, k.routing, row) = sum;
          }
        });
      });
}

}  // namespace

void run(Queue& queue, const kernel::GatherRouted& k) {
  with_element(k.x.type, [&]<class T>(T) { gather<T>(queue, k); });
}

void run(Queue& queue, const kernel::CombineRouted& k) {
  if (k.x.type == DType::i64) return combine<std::int64_t>(queue, k);
  with_element(k.x.type, [&]<class T>(T) { combine<T>(queue, k); });
}

void run(Queue& queue, const kernel::ActivateRouted& k) {
  with_element(k.x.type, [&]<class T>(T) {
    k.clamp.limit > 0 ? activate<T, true>(queue, k) : activate<T, false>(queue, k);
  });
}

void run(Queue& queue, const kernel::ActivateRoutedBackward& k) {
  with_element(k.x.type, [&]<class T>(T) {
    k.clamp.limit > 0 ? activate_backward<T, true>(queue, k)
                      : activate_backward<T, false>(queue, k);
  });
}

}  // namespace plait::cuda::own
