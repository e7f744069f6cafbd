// What textbook attention does between its matrix products.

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

  // The kept bits of the octet of keys from `first_key`, which four lanes' draws hold in pairs.
  PLAIT_DEVICE std::uint32_t kept(const SoftmaxOptions& options, int first_key) const {
    if (!options.dropout) return ~0U;
    const DropoutGenerator draw = options.dropout.draw();
    std::uint32_t bits = 0;
    PLAIT_ROLLED
    for (int key = first_key; key < first_key + octet_size; key += 2) {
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
  launch<most_row_threads>(queue, block_per_row(k.scores), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ScoreRow at(layout);
    const Visibility& visibility = options.visibility;
    const Span span = visibility.keys_seen_by(at.sample, at.query);
    const Index mask_row = visibility.explicit_mask ? visibility.mask_row(at.sample, at.query) : 0;
    const auto masked_scores = [&](int key) {
      const bool skipped = !visibility.explicit_mask && key >= span.end;
      const Octet<float> raw = skipped ? Octet<float>{} : scores.load(row, key);
      const Octet<float> added = visibility.explicit_mask.load(mask_row, key);
      return Octet<float>::of([&](int i) {
        const bool seen = visibility.explicit_mask ? key + i < layout.keys : span.contains(key + i);
        return seen ? options.scale * raw[i] + added[i] : -infinity;
      });
    };

    float largest = lowest_score;
    for_own_octets(layout.keys, [&](int key) {
      const Octet<float> score = masked_scores(key);
      for_octet([&](int i) { largest = fmaxf(largest, score[i]); });
    });
    largest = reduce_block(largest, Largest{});
    float sum = 0;
    for_own_octets(layout.keys, [&](int key) {
      const Octet<float> score = masked_scores(key);
      for_octet([&](int i) { sum += fast_exp(score[i] - largest); });
    });
    const float share = 1 / reduce_block(sum, Add{});
    for_own_octets(layout.keys, [&](int key) {
      const Octet<float> score = masked_scores(key);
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
  launch<most_row_threads>(queue, block_per_row(k.probabilities), [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    const ScoreRow at(layout);
    const auto gradients = [&](int key) {
      const Octet<float> after = dropped_gradient.load(row, key);
      const std::uint32_t kept = at.kept(options, key);
      return Octet<float>::of([&](int i) { return options.dropout.apply(after[i], kept, i); });
    };
    float mean = 0;
    for_own_octets(layout.keys, [&](int key) {
      const Octet<T> p = probabilities.load(row, key);
      const Octet<float> dp = gradients(key);
      for_octet([&](int i) { mean += p[i] * dp[i]; });
    });
    mean = reduce_block(mean, Add{});
    for_own_octets(layout.keys, [&](int key) {
      const Octet<T> p = probabilities.load(row, key);
      const Octet<float> dp = gradients(key);
      score_gradient.fill(row, key, [&](int i) { return options.scale * p[i] * (dp[i] - mean); });
    });
  });
}

}  // namespace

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
  for_each_octet(queue, k.out, [=] PLAIT_LAMBDA(int row, int key) {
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
