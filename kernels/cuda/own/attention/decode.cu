// Attention of a few queries to a long cache is bound by reading the cache, and one block per head
// would leave most of the chip idle. So each query's keys are split among many warps, and a second
// kernel merges their softmaxes.

#include "kernels/cuda/own/attention/softmax_options.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

constexpr int threads = 128;
constexpr int most_queries = 8;

// One octet of a weighted sum of values, before it is divided by the sum of the weights.
struct Running {
  float largest = lowest_score;
  float sum = 0;
  Octet<float> values;

  PLAIT_DEVICE void merge(const Running& other) {
    const float both = fmaxf(largest, other.largest);
    const float mine = fast_exp(largest - both), theirs = fast_exp(other.largest - both);
    largest = both;
    sum = sum * mine + other.sum * theirs;
    values = Octet<float>::of([&](int i) { return values[i] * mine + other.values[i] * theirs; });
  }
};

template <class T>
void decode_as(Queue& queue, const kernel::FlashAttention& k) {
  const kernel::HeadLayout layout = k.layout;
  const Weights weights = Weights::of(k.layout, k.softmax_options);
  const auto q = Matrix<T>::of(k.q), keys = Matrix<T>::of(k.k), values = Matrix<T>::of(k.v);
  const auto out = Matrix<T>::of(k.out);
  auto* const log_sum_exp = k.log_sum_exp.data<float>();
  const Index size = layout.head_size;
  // A team of lanes takes one key, an octet each.
  const auto team = static_cast<int>(std::bit_ceil(static_cast<unsigned>(octets_in(size))));
  const Index rows = k.log_sum_exp.size();  // Of (sample, head, query).
  const Index wanted = queue.chip().multiprocessors * Index{32} / rows;
  const int splits = std::clamp<Index>(wanted, 1, std::min<Index>(32, divide_up(layout.keys, 32)));
  auto* const partial =
      static_cast<Running*>(queue.reserve(rows * splits * team * sizeof(Running)));

  const Grid by_split = {divide_up(rows * splits * warp_size, threads), threads};
  launch<threads>(queue, by_split, [=] PLAIT_LAMBDA() {
    const Index warp = thread_in_grid() / warp_size;
    const Index row = warp / splits;
    if (row >= rows) return;
    const int query = row % layout.queries, head = row / layout.queries % layout.heads;
    const int sample = row / layout.queries / layout.heads;
    const int column = lane_index() % team * octet_size;
    const Index key_column = layout.key_value_head(head) * size;
    const int position = weights.sight.position(sample, query);
    const Octet<T> own_query =
        q.slice_columns(head * size, size).load(weights.sight.token(sample, query), column);

    Running running;
    const int teams = warp_size / team;
    const int oldest = larger(0, position + 1 - weights.sight.reach);
    for (int first = oldest + warp % splits * teams; first <= position; first += splits * teams) {
      const int key = first + lane_index() / team;
      const Index key_row = Index{sample} * layout.keys + smaller(key, position);
      const Octet<T> own_key = keys.slice_columns(key_column, size).load(key_row, column);
      const Octet<T> value = values.slice_columns(key_column, size).load(key_row, column);
      float score = 0;
      for_octet([&](int i) { score += own_query[i] * own_key[i]; });
      score = reduce_lanes(score, team, Add{}) * weights.scale;
      const auto widened = Octet<float>::of([&](int i) { return value[i]; });
      running.merge({key <= position ? score : -infinity, 1, widened});
    }
    for (int distance = team; distance < warp_size; distance *= 2) {
      running.merge(shuffle(running, lane_index() ^ distance));
    }
    if (lane_index() < team) partial[warp * team + lane_index()] = running;
  });

  for_each_octet(queue, {.rows = rows, .columns = size}, [=] PLAIT_LAMBDA(Index row, Index column) {
    Running whole;
    for (int split = 0; split < splits; ++split) {
      whole.merge(partial[(row * splits + split) * team + column / octet_size]);
    }
    const int query = row % layout.queries, head = row / layout.queries % layout.heads;
    const Index token = weights.sight.token(row / layout.queries / layout.heads, query);
    out.slice_columns(head * size, size).fill(token, column, [&](int i) {
      return whole.values[i] / whole.sum;
    });
    if (column == 0) log_sum_exp[row] = whole.largest + logf(whole.sum);
  });
}

}  // namespace

bool can_decode(const kernel::FlashAttention& k) {
  return k.softmax_options.visibility.positions && !k.softmax_options.explicit_mask &&
         k.layout.queries <= most_queries && k.layout.head_size <= warp_size * octet_size;
}

void decode(Queue& queue, const kernel::FlashAttention& k) {
  with_element(k.q.type, [&]<class T>(T) { decode_as<T>(queue, k); });
}

}  // namespace plait::cuda::own
