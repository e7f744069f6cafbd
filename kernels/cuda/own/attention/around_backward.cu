// The small kernels before and after flash attention's backward pass.

#include "kernels/cuda/own/attention/backward.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// Calls use(sample * heads + head, query, δ) for each of `queries` in every head, where δ is the
// dot product of that head's output and its gradient. Past the layout's own queries it is 0.
template <class T, class Use>
void for_each_delta(Queue& queue, const kernel::HeadLayout& layout, int queries,
                    const Tensor& outputs, const Tensor& gradients, Use use) {
  constexpr int threads = 256;
  constexpr int lanes_per_query = 8;
  const auto out = Matrix<T>::of(outputs), gradient = Matrix<T>::of(gradients);
  const Index count = Index{layout.samples} * layout.heads * queries;

  launch<threads>(
      queue, {divide_up(count * lanes_per_query, threads), threads}, [=] PLAIT_LAMBDA() {
        const Index entry = thread_in_grid() / lanes_per_query, of_head = entry / queries;
        const Index query = entry % queries, size = layout.value_size;
        const Index row = of_head / layout.heads * layout.queries + query;
        const Index first = of_head % layout.heads * size;
        const bool real = entry < count && query < layout.queries;
        float delta = 0;
        for (int c = lane_index() % lanes_per_query * vec_size; real && c < size;
             c += lanes_per_query * vec_size) {
          const Vec8<T> o = out.slice_columns(first, size).load(row, c);
          const Vec8<T> d_o = gradient.slice_columns(first, size).load(row, c);
          for_vec([&](int i) { delta += o[i] * d_o[i]; });
        }
        delta = reduce_lanes(delta, lanes_per_query, Add{});
        if (entry < count && lane_index() % lanes_per_query == 0) use(of_head, query, delta);
      });
}

template <class T>
StatisticsTable gather_statistics(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const kernel::HeadLayout& layout = k.forward.layout;
  const auto* log_sum_exp = k.forward.log_sum_exp.data<const float>();
  const int queries = layout.queries;
  const auto padded = static_cast<int>(round_up(queries, StatisticsTable::padding));
  auto* const statistics = static_cast<QueryStatistics*>(
      queue.reserve(Index{layout.samples} * layout.heads * padded * sizeof(QueryStatistics)));
  const auto store = [=] PLAIT_LAMBDA(Index of_head, Index query, float delta) {
    statistics[of_head * padded + query] = {
        query < queries ? log_sum_exp[of_head * queries + query] * log2_e : infinity, delta};
  };
  for_each_delta<T>(queue, layout, padded, k.forward.out, k.out_gradient, store);
  return {statistics, layout.heads, padded};
}

template <class T>
void sink_backward(Queue& queue, const kernel::SinkBackward& k) {
  const int heads = k.layout.heads, queries = k.layout.queries;
  const auto* log_sum_exp = k.log_sum_exp.data<const float>();
  const auto sinks = Matrix<T>::of(k.sinks), gradient = Matrix<T>::of(k.sink_gradient);
  const auto store = [=] PLAIT_LAMBDA(Index of_head, Index query, float delta) {
    const Index token = of_head / heads * queries + query, head = of_head % heads;
    const float probability =
        fast_exp(widen(sinks.at(token, head)) - log_sum_exp[of_head * queries + query]);
    gradient.at(token, head) = narrow<T>(-probability * delta);
  };
  for_each_delta<T>(queue, k.layout, queries, k.out, k.out_gradient, store);
}

// Each key-value head of `out` is the sum of its query heads. One launch takes all groups of one
// size, and only the first and the last may be short.
void add_up_groups(Queue& queue, const kernel::HeadLayout& layout, const Tensor& by_query_head,
                   const Tensor& out) {
  const auto heads_of = [&](const Tensor& x, Index first, Index count) {
    return x.slice_columns({first * layout.head_size, (first + count) * layout.head_size});
  };
  for (int head = 0; head < layout.heads;) {
    const int left = layout.heads - head;
    const int group = std::min(left, layout.group - (layout.first_head + head) % layout.group);
    const int groups = group < layout.group ? 1 : left / group;
    run(queue, kernel::SumHeads{layout.head_size, heads_of(by_query_head, head, groups * group),
                                heads_of(out, layout.key_value_head(head), groups)});
    head += groups * group;
  }
}

}  // namespace

void run(Queue& queue, const kernel::SinkBackward& k) {
  with_element(k.out.type, [&]<class T>(T) { sink_backward<T>(queue, k); });
}

BackwardOperands BackwardOperands::gather(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const kernel::HeadLayout& layout = k.forward.layout;
  BackwardOperands in = {
      Operands::of(k.forward), Head::of(k.out_gradient, layout.queries, layout.value_size), {}};
  with_element(k.out_gradient.type,
               [&]<class T>(T) { in.statistics = gather_statistics<T>(queue, k); });
  return in;
}

void compute_key_gradients(Queue& queue, const kernel::FlashAttentionBackward& k, bool fills_chip,
                           const std::function<void(const KeyOutputs&)>& launch_kernel) {
  const auto compute = [&](const kernel::HeadLayout& layout, const Tensor& dk, const Tensor& dv) {
    launch_kernel({Head::of(dk, layout.keys, layout.head_size),
                   Head::of(dv, layout.keys, layout.value_size), layout.key_value_heads(),
                   layout.group});
  };
  const kernel::HeadLayout layout = k.gradient_layout();
  if (fills_chip || layout.key_value_heads() == layout.heads) {
    return compute(layout, k.k_gradient, k.v_gradient);
  }
  const auto by_query_head = [&](Index size) {
    return queue.scratch(k.k_gradient.type, k.k_gradient.rows, layout.heads * size);
  };
  const Tensor dk = by_query_head(layout.head_size), dv = by_query_head(layout.value_size);
  compute(layout.ungrouped(), dk, dv);
  add_up_groups(queue, layout, dk, k.k_gradient);
  add_up_groups(queue, layout.of_values(), dv, k.v_gradient);
}

}  // namespace plait::cuda::own
