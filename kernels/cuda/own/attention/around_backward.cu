// The small kernels before and after flash attention's backward pass.

#include "kernels/cuda/own/attention/backward.h"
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

// `by_head` is [tokens, 2 * heads * size]: dK of each query head, and then dV.
template <class T>
void add_up_groups(Queue& queue, const kernel::FlashAttentionBackward& k, const Tensor& by_head) {
  constexpr int threads = 256;
  const kernel::HeadLayout layout = k.forward.layout;
  const auto terms = Matrix<T>::of(by_head);
  const auto of_keys = Matrix<T>::of(k.k_gradient), of_values = Matrix<T>::of(k.v_gradient);
  const Index size = layout.head_size, octets = octets_in(size), groups = layout.key_value_heads();
  const Index count = by_head.rows * 2 * groups * octets;
  launch<threads>(queue, {divide_up(count, threads), threads}, [=] PLAIT_LAMBDA() {
    if (thread_in_grid() >= count) return;
    const Index column = thread_in_grid() % octets * octet_size, sum = thread_in_grid() / octets;
    const Index group = sum % groups, part = sum / groups % 2, row = sum / groups / 2;
    const Index first = group * layout.group - layout.first_head % layout.group;
    float sums[octet_size] = {};
    for (Index head = larger<Index>(first, 0);
         head < smaller<Index>(first + layout.group, layout.heads); ++head) {
      const Octet<T> term =
          terms.slice_columns((part * layout.heads + head) * size, size).load(row, column);
      for_octet([&](int i) { sums[i] += term[i]; });
    }
    (part == 0 ? of_keys : of_values)
        .slice_columns(group * size, size)
        .fill(row, column, [&](int i) { return sums[i]; });
  });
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
  const Index width = k.q_gradient.columns;
  const Tensor by_head = queue.scratch(k.k_gradient.type, k.k_gradient.rows, 2 * width);
  compute(layout.ungrouped(), by_head.slice_columns({0, width}),
          by_head.slice_columns({width, 2 * width}));
  with_element(by_head.type, [&]<class T>(T) { add_up_groups<T>(queue, k, by_head); });
}

}  // namespace plait::cuda::own
