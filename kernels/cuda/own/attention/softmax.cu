// What textbook attention does between its matrix products, and flash attention after its own.

#include "kernels/cuda/own/attention/softmax_options.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"

namespace plait::cuda::own {
namespace {

// What this block's row of the scores belongs to.
struct ScoreRow {
  int sample, head, query;

  PLAIT_DEVICE explicit ScoreRow(const kernel::HeadLayout& layout)
      : sample(block_index() / layout.queries / layout.heads),
        head(block_index() / layout.queries % layout.heads),
        query(block_index() % layout.queries) {}

  // The kept bits of the vector of keys from `first_key`, which four lanes' draws hold in pairs.
  PLAIT_DEVICE std::uint32_t kept(const SoftmaxOptions& options, int first_key) const {
    if (!options.dropout) return ~0U;
    const DropoutGenerator draw = options.dropout.draw();
    std::uint32_t bits = 0;
    PLAIT_ROLLED
    for (int key = first_key; key < first_key + vec_size; key += 2) {
      const auto slots = options.kept(draw, sample, head, query, key, attention_lane(query, key));
      bits |= (slots >> attention_slot(query, key) & 3U) << (key - first_key);
    }
    return bits;
  }
};

template <class T>
void softmax(Queue& queue, const kernel::Softmax& k) {
  const kernel::HeadLayout layout = k.layout;
  const SoftmaxOptions options = SoftmaxOptions::of(k.layout, k.softmax_options);
  const auto scores = Matrix<float>::of(k.scores);
  const auto probabilities = Matrix<T>::of(k.probabilities);
  const auto dropped = Matrix<T>::of(k.dropped);
  const auto sinks = Matrix<T>::of(k.softmax_options.sinks);
  auto* const log_sum_exp = k.log_sum_exp ? k.log_sum_exp.data<float>() : nullptr;
  launch<most_row_threads>(queue, block_per_row(k.scores), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ScoreRow at(layout);
    const Visibility& visibility = options.visibility;
    const Span span = visibility.keys_seen_by(at.sample, at.query);
    const Index mask_row = visibility.explicit_mask ? visibility.mask_row(at.sample, at.query) : 0;
    const auto masked_scores = [&](int key) {
      const bool skipped = !visibility.explicit_mask && key >= span.end;
      const Vec8<float> raw = skipped ? Vec8<float>{} : scores.load(row, key);
      const Vec8<float> added = visibility.explicit_mask.load(mask_row, key);
      return Vec8<float>::of([&](int i) {
        const bool seen = visibility.explicit_mask ? key + i < layout.keys : span.contains(key + i);
        return seen ? options.logit(raw[i]) + added[i] : -infinity;
      });
    };

    const float sink =
        sinks ? widen(sinks.at(visibility.token(at.sample, at.query), at.head)) : -infinity;
    float largest = fmaxf(lowest_score, sink);
    for_own_vecs(layout.keys, [&](int key) {
      const Vec8<float> score = masked_scores(key);
      for_vec([&](int i) { largest = fmaxf(largest, score[i]); });
    });
    largest = reduce_block(largest, Largest{});
    float sum = 0;
    for_own_vecs(layout.keys, [&](int key) {
      const Vec8<float> score = masked_scores(key);
      for_vec([&](int i) { sum += fast_exp(score[i] - largest); });
    });
    sum = reduce_block(sum, Add{}) + fast_exp(sink - largest);
    if (log_sum_exp != nullptr && thread_index() == 0) log_sum_exp[row] = largest + logf(sum);
    const float share = 1 / sum;
    for_own_vecs(layout.keys, [&](int key) {
      const Vec8<float> score = masked_scores(key);
      const auto weight = [&](int i) { return share * fast_exp(score[i] - largest); };
      probabilities.fill(row, key, weight);
      const std::uint32_t kept = at.kept(options, key);
      dropped.fill(row, key, [&](int i) { return options.dropout.apply(weight(i), kept, i); });
    });
  });
}

template <class T>
void softmax_backward(Queue& queue, const kernel::SoftmaxBackward& k) {
  const kernel::HeadLayout layout = k.layout;
  const SoftmaxOptions options = SoftmaxOptions::of(k.layout, k.softmax_options);
  const auto probabilities = Matrix<T>::of(k.probabilities);
  const auto dropped_gradient = Matrix<float>::of(k.dropped_gradient);
  const auto score_gradient = Matrix<T>::of(k.score_gradient);
  const auto scores = Matrix<float>::of(k.scores);
  launch<most_row_threads>(queue, block_per_row(k.probabilities), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ScoreRow at(layout);
    const auto gradients = [&](int key) {
      const Vec8<float> after = dropped_gradient.load(row, key);
      const std::uint32_t kept = at.kept(options, key);
      return Vec8<float>::of([&](int i) { return options.dropout.apply(after[i], kept, i); });
    };
    float mean = 0;
    for_own_vecs(layout.keys, [&](int key) {
      const Vec8<T> p = probabilities.load(row, key);
      const Vec8<float> dp = gradients(key);
      for_vec([&](int i) { mean += p[i] * dp[i]; });
    });
    mean = reduce_block(mean, Add{});
    for_own_vecs(layout.keys, [&](int key) {
      const Vec8<T> p = probabilities.load(row, key);
      const Vec8<float> dp = gradients(key);
      const Vec8<float> raw = scores.load(row, key);
      score_gradient.fill(row, key, [&](int i) {
        const float slope = scores ? options.cap_slope(options.capped(raw[i])) : 1;
        return options.scale * slope * p[i] * (dp[i] - mean);
      });
    });
  });
}

// A few lanes take each head of each token. All have read its log-sum-exp before one writes it.
template <class T>
void add_sinks_as(Queue& queue, const kernel::FlashAttention& k) {
  constexpr int threads = 256, lanes = 8;
  const int heads = k.layout.heads, queries = k.layout.queries, size = k.layout.value_size;
  const auto sinks = Matrix<T>::of(k.softmax_options.sinks), out = Matrix<T>::of(k.out);
  auto* const log_sum_exp = k.log_sum_exp.data<float>();
  const Index count = k.log_sum_exp.size();
  launch<threads>(queue, {divide_up(count * lanes, threads), threads}, [=] PLAIT_LAMBDA() {
    const Index entry = smaller(thread_in_grid() / lanes, count - 1);
    const Index token = entry / heads, head = entry % heads;
    float& stored = log_sum_exp[(token / queries * heads + head) * queries + token % queries];
    const float of_keys = stored, sink = widen(sinks.at(token, head));
    const float largest = fmaxf(of_keys, sink), keys = fast_exp(of_keys - largest);
    const float sum = keys + fast_exp(sink - largest), share = keys / sum;
    sync_warp();
    if (thread_in_grid() >= count * lanes) return;
    if (lane_index() % lanes == 0) stored = largest + logf(sum);
    const Matrix<T> of_head = out.slice_columns(head * size, size);
    for (int c = lane_index() % lanes * vec_size; c < size; c += lanes * vec_size) {
      const Vec8<T> x = of_head.load(token, c);
      of_head.fill(token, c, [&](int i) { return share * x[i]; });
    }
  });
}

}  // namespace

void add_sinks(Queue& queue, const kernel::FlashAttention& k) {
  with_element(k.out.type, [&]<class T>(T) { add_sinks_as<T>(queue, k); });
}

void run(Queue& queue, const kernel::Softmax& k) {
  with_element(k.probabilities.type, [&]<class T>(T) { softmax<T>(queue, k); });
}

void run(Queue& queue, const kernel::SoftmaxBackward& k) {
  with_element(k.probabilities.type, [&]<class T>(T) { softmax_backward<T>(queue, k); });
}

void run(Queue& queue, const kernel::BuildMask& k) {
  const auto queries = static_cast<int>(k.visibility.documents ? k.out.columns : k.out.rows);
  const Visibility visibility = Visibility::of(k.visibility, {}, queries, k.out.columns);
  const auto out = Matrix<float>::of(k.out);
  for_each_vec(queue, k.out, [=] PLAIT_LAMBDA(int row, int key) {
    const Span seen = visibility.keys_seen_by(row / queries, row % queries);
    out.fill(row, key, [&](int i) { return seen.contains(key + i) ? 0 : -infinity; });
  });
}

void* library_seed(Queue& queue, const kernel::SoftmaxOptions& softmax_options) {
  auto* const seed = static_cast<std::uint64_t*>(queue.reserve(4 * sizeof(std::uint64_t)));
  const DropoutMask dropout = DropoutMask::of(softmax_options.dropout);
  const int first_head = softmax_options.first_dropout_head;
  launch<warp_size>(queue, {1, warp_size}, [=] PLAIT_LAMBDA() {
    const DropoutGenerator draw = dropout.draw();
    const std::uint64_t key = mix(mix(draw.key, draw.first_sample), first_head);
    if (thread_index() < 4) seed[thread_index()] = thread_index() == 0 ? key >> 1 : 0;
  });
  return seed;
}

}  // namespace plait::cuda::own
