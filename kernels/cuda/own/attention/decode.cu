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
constexpr int strip = warp_size * vec_size;  // The features of a head that a warp reads at once.

// One vector of a weighted sum of values, before it is divided by the sum of the weights.
struct PartialResult {
  float largest = lowest_score;
  float sum = 0;
  Vec8<float> values;

  PLAIT_DEVICE void merge(const PartialResult& other) {
    const float both = fmaxf(largest, other.largest);
    const float mine = fast_exp(largest - both), theirs = fast_exp(other.largest - both);
    largest = both;
    sum = sum * mine + other.sum * theirs;
    values = Vec8<float>::of([&](int i) { return values[i] * mine + other.values[i] * theirs; });
  }
};

template <class T>
void decode_as(Queue& queue, const kernel::FlashAttention& k) {
  const kernel::HeadLayout layout = k.layout;
  const SoftmaxOptions options = SoftmaxOptions::of(k.layout, k.softmax_options);
  const auto q = Matrix<T>::of(k.q), keys = Matrix<T>::of(k.k), values = Matrix<T>::of(k.v);
  const auto out = Matrix<T>::of(k.out);
  auto* const log_sum_exp = k.log_sum_exp.data<float>();
  const Index size = layout.head_size, value_size = layout.value_size;
  // Each of these lanes takes one vector of the value, and one of each strip of the key. A value of
  // several strips has warps for each, which all compute the scores.
  const auto lanes_per_key = static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(vecs_in(std::min(layout.larger_size(), strip)))));
  const auto strips = static_cast<int>(divide_up(value_size, strip));
  const Index rows = k.log_sum_exp.size() * strips;  // Of (sample, head, query, strip).
  // In the exact mode, neither the chip nor the other rows may change the order of a sum.
  const Index wanted = queue.is_exact() ? 4 : queue.chip().multiprocessors * Index{32} / rows;
  const int splits = std::clamp<Index>(wanted, 1, std::min<Index>(32, divide_up(layout.keys, 32)));
  auto* const partial = static_cast<PartialResult*>(
      queue.reserve(rows * splits * lanes_per_key * sizeof(PartialResult)));

  const Grid by_split = {divide_up(rows * splits * warp_size, threads), threads};
  launch<threads>(queue, by_split, [=] PLAIT_LAMBDA() {
    const Index warp = thread_in_grid() / warp_size;
    if (warp / splits >= rows) return;
    const Index row = warp / splits / strips;
    const int query = row % layout.queries, head = row / layout.queries % layout.heads;
    const int sample = row / layout.queries / layout.heads;
    const int column = lane_index() % lanes_per_key * vec_size;
    const int value_column = warp / splits % strips * strip + column;
    const int key_head = layout.key_value_head(head);
    const Span seen = options.visibility.keys_seen_by(sample, query);
    const Index token = options.visibility.token(sample, query);
    const auto own_queries = q.slice_columns(head * size, size);
    const auto own_keys = keys.slice_columns(key_head * size, size);
    const Vec8<T> own_query = own_queries.load(token, column);

    PartialResult so_far;
    const int keys_per_warp = warp_size / lanes_per_key;
    for (int first = seen.begin + warp % splits * keys_per_warp; first < seen.end;
         first += splits * keys_per_warp) {
      const int key = first + lane_index() / lanes_per_key;
      const Index key_row = Index{sample} * layout.keys + smaller(key, seen.end - 1);
      const Vec8<T> own_key = own_keys.load(key_row, column);
      const Vec8<T> value =
          values.slice_columns(key_head * value_size, value_size).load(key_row, value_column);
      float score = 0;
      for_vec([&](int i) { score += own_query[i] * own_key[i]; });
      for (int later = column + strip; later < size; later += strip) {
        const Vec8<T> a = own_queries.load(token, later), b = own_keys.load(key_row, later);
        for_vec([&](int i) { score += a[i] * b[i]; });
      }
      score = options.logit(reduce_lanes(score, lanes_per_key, Add{}));
      const auto widened = Vec8<float>::of([&](int i) { return value[i]; });
      so_far.merge({key < seen.end ? score : -infinity, 1, widened});
    }
    for (int distance = lanes_per_key; distance < warp_size; distance *= 2) {
      so_far.merge(shuffle(so_far, lane_index() ^ distance));
    }
    if (lane_index() < lanes_per_key) partial[warp * lanes_per_key + lane_index()] = so_far;
  });

  for_each_vec(
      queue, {.rows = rows / strips, .columns = value_size},
      [=] PLAIT_LAMBDA(Index row, Index column) {
        const Index first = (row * strips + column / strip) * splits;
        PartialResult whole;
        for (int split = 0; split < splits; ++split) {
          whole.merge(partial[(first + split) * lanes_per_key + column % strip / vec_size]);
        }
        const int query = row % layout.queries, head = row / layout.queries % layout.heads;
        const Index token = options.visibility.token(row / layout.queries / layout.heads, query);
        out.slice_columns(head * value_size, value_size).fill(token, column, [&](int i) {
          return whole.values[i] / whole.sum;
        });
        if (column == 0) log_sum_exp[row] = whole.largest + logf(whole.sum);
      });
}

}  // namespace

bool can_decode(const kernel::FlashAttention& k) {
  return k.softmax_options.visibility.positions && !k.softmax_options.explicit_mask &&
         k.layout.queries <= most_queries;
}

void decode(Queue& queue, const kernel::FlashAttention& k) {
  with_element(k.q.type, [&]<class T>(T) { decode_as<T>(queue, k); });
}

}  // namespace plait::cuda::own
