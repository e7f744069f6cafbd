// The small kernels before and after flash attention's backward pass.

#include "kernels/cuda/own/attention/backward.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

template <class T>
StatisticsTable gather_statistics(Queue& queue, const kernel::FlashAttentionBackward& k) {
  constexpr int threads = 256;
  constexpr int lanes_per_query = 8;
  const kernel::HeadLayout layout = k.forward.layout;
  const auto out = Matrix<T>::of(k.forward.out), gradient = Matrix<T>::of(k.out_gradient);
  const auto* log_sum_exp = k.forward.log_sum_exp.data<const float>();
  const auto padded = static_cast<int>(round_up(layout.queries, StatisticsTable::padding));
  const Index count = Index{layout.samples} * layout.heads * padded;
  auto* const statistics =
      static_cast<QueryStatistics*>(queue.reserve(count * sizeof(QueryStatistics)));

  launch<threads>(queue, {count * lanes_per_query / threads, threads}, [=] PLAIT_LAMBDA() {
    const Index entry = thread_in_grid() / lanes_per_query, of_head = entry / padded;
    const Index query = entry % padded, size = layout.head_size;
    const Index row = of_head / layout.heads * layout.queries + query;
    const Index first = of_head % layout.heads * size;
    const bool real = query < layout.queries;
    float delta = 0;
    for (int c = lane_index() % lanes_per_query * octet_size; real && c < size;
         c += lanes_per_query * octet_size) {
      const Octet<T> o = out.slice_columns(first, size).load(row, c);
      const Octet<T> d_o = gradient.slice_columns(first, size).load(row, c);
      for_octet([&](int i) { delta += o[i] * d_o[i]; });
    }
    delta = reduce_lanes(delta, lanes_per_query, Add{});
    if (lane_index() % lanes_per_query != 0) return;
    statistics[entry] = {real ? log_sum_exp[of_head * layout.queries + query] * log2_e : infinity,
                         delta};
  });
  return {statistics, layout.heads, padded};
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

BackwardOperands BackwardOperands::gather(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const kernel::HeadLayout& layout = k.forward.layout;
  BackwardOperands in = {
      Operands::of(k.forward), Head::of(k.out_gradient, layout.queries, layout.head_size), {}};
  with_element(k.out_gradient.type,
               [&]<class T>(T) { in.statistics = gather_statistics<T>(queue, k); });
  return in;
}

void compute_key_gradients(Queue& queue, const kernel::FlashAttentionBackward& k, bool fills_chip,
                           const std::function<void(const KeyOutputs&)>& launch_kernel) {
  const auto compute = [&](const kernel::HeadLayout& layout, const Tensor& dk, const Tensor& dv) {
    launch_kernel({Head::of(dk, layout.keys, layout.head_size),
                   Head::of(dv, layout.keys, layout.head_size), layout.key_value_heads(),
                   layout.group});
  };
  const kernel::HeadLayout layout = k.gradient_layout();
  if (fills_chip || layout.key_value_heads() == layout.heads) {
    return compute(layout, k.k_gradient, k.v_gradient);
  }
  const auto by_query_head = [&] {
    return queue.scratch(k.k_gradient.type, k.k_gradient.rows, k.q_gradient.columns);
  };
  const Tensor dk = by_query_head(), dv = by_query_head();
  compute(layout.ungrouped(), dk, dv);
  add_up_groups(queue, layout, dk, k.k_gradient);
  add_up_groups(queue, layout, dv, k.v_gradient);
}

}  // namespace plait::cuda::own
