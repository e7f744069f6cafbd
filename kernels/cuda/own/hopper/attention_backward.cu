// Flash attention's backward pass on wgmma. own/attention/backward.h has the arithmetic. In both
// kernels the tensor cores make dO Vᵀ while the warpgroup turns the scores into probabilities.

#include "kernels/cuda/calls/attention_call.h"
#include "kernels/cuda/own/attention/backward.h"
#include "kernels/cuda/own/hopper/attention.h"

namespace plait::cuda::own::hopper {
namespace {

struct BackwardMaps {
  TensorMap q, k, v, out_gradient;
};

// Starts the scores, and then dO Vᵀ or its transpose.
template <class Tiles, int extra_bytes>
PLAIT_DEVICE void start_step(AttentionMemory<Tiles, 2, extra_bytes>& memory, int warpgroup,
                             typename Tiles::Scores& scores, typename Tiles::Scores& gradients) {
  memory.first.await_full();
  Tiles::start_scores(scores, memory.kept_tile(0, warpgroup), memory.first_tile());
  memory.second.await_full();
  Tiles::start_scores(gradients, memory.kept_tile(1, warpgroup), memory.second_tile());
}

template <class Tiles>
struct QueryGradient {
  using Memory = AttentionMemory<Tiles, 2>;

  BackwardMaps maps;
  BackwardOperands in;
  Head q_gradient;
  Tasks tasks;
  std::int32_t* stalled;

  PLAIT_DEVICE void operator()() const {
    Memory memory(stalled);
    specialize_warps(
        [&] {
          memory.produce(tasks, [&](const BlockOrigin& at) {
            const BoxOrigin origin = {0, at.first_row, at.head, at.sample};
            memory.kept_tile(0).load(maps.q, origin, memory.own.full());
            memory.kept_tile(1).load(maps.out_gradient, origin, memory.own.full());
            stream_keys(memory, in, maps.k, maps.v, at);
          });
        },
        [&](int warpgroup) {
          memory.consume(tasks, [&](const BlockOrigin& at) { compute(memory, at, warpgroup); });
        });
  }

  PLAIT_DEVICE void compute(Memory& memory, const BlockOrigin& at, int warpgroup) const {
    const Span keys = streamed_keys<Tiles>(in, at);
    const LaneSpans<Tiles> seen = keys_seen<Tiles>(in, at);
    const QueryStatistics* of_warp = in.statistics.of(at.sample, at.head) + at.warp_row;
    const QueryStatistics statistics[] = {of_warp[row_of_line(0)], of_warp[row_of_line(1)]};
    typename Tiles::Result result;
    PLAIT_ROLLED
    for (int key = keys.begin; key < keys.end; key += Tiles::step) {
      typename Tiles::Scores scores(Unset{}), gradients(Unset{});
      start_step(memory, warpgroup, scores, gradients);
      const auto kept = kept_scores<Tiles, false>(in, at, at.head, key);
      wgmma_wait<1>();
      pin_all(scores);
      seen.hide(scores, key);
      scores.for_each(
          [&](float& score, Slot slot) { score = in.probability(score, statistics[slot.line()]); });
      memory.finish_before_waiting(scores);

      wgmma_wait<0>();
      pin_all(gradients);
      memory.second.release();
      if (key + Tiles::step >= keys.end) memory.own.release();
      kept.clear_others(gradients);
      scores.for_each([&](float& score, Slot slot) {
        score = in.score_gradient(score, gradients[slot], statistics[slot.line()]);
      });
      typename Tiles::Weights weights;
      weights.round(scores);
      Tiles::start_mixing(result, weights, memory.first_tile());
      Tiles::await_mixing(result, weights);
      memory.first.release();
      memory.first.advance();
      memory.second.advance();
    }
    result.for_each([&](float& value, Slot) { value *= in.options.scale; });
    memory.store(result, q_gradient, at);
  }
};

// Here scores are transposed: a row is a key, and a column a query. The queries' statistics arrive
// with them.
template <class Tiles>
struct KeyGradients {
  static constexpr int statistics_bytes = Tiles::step * sizeof(QueryStatistics);
  using Memory = AttentionMemory<Tiles, 2, statistics_bytes>;
  using Cursor = QueryCursor<Tiles::step>;

  BackwardMaps maps;
  BackwardOperands in;
  KeyOutputs out;
  Tasks tasks;
  std::int32_t* stalled;

  PLAIT_DEVICE void operator()() const {
    Memory memory(stalled);
    specialize_warps(
        [&] { memory.produce(tasks, [&](const BlockOrigin& at) { fetch(memory, at); }); },
        [&](int warpgroup) {
          memory.consume(tasks, [&](const BlockOrigin& at) { compute(memory, at, warpgroup); });
        });
  }

  PLAIT_DEVICE void fetch(Memory& memory, const BlockOrigin& at) const {
    const BoxOrigin origin = {0, at.first_row, out.key_head(in.layout, at), at.sample};
    memory.kept_tile(0).load(maps.k, origin, memory.own.full());
    memory.kept_tile(1).load(maps.v, origin, memory.own.full());
    PLAIT_ROLLED
    for (Cursor now(in, out, at, block_rows); now.head < now.end_head; now.advance()) {
      memory.fetch_step(maps.q, maps.out_gradient, {0, now.query, now.head, at.sample}, [&] {
        load_bytes(memory.extra(), in.statistics.of(at.sample, now.head) + now.query,
                   statistics_bytes, memory.first.full());
      });
    }
  }

  PLAIT_DEVICE void compute(Memory& memory, const BlockOrigin& at, int warpgroup) const {
    const LaneSpans<Tiles> seeing(
        at, [&](int key) { return in.options.visibility.queries_that_see(at.sample, key); });
    typename Tiles::Result of_keys, of_values;
    Cursor now(in, out, at, block_rows);
    PLAIT_ROLLED
    for (int steps = uniform(now.steps()); steps > 0; --steps, now.advance()) {
      typename Tiles::Scores scores(Unset{}), gradients(Unset{});
      start_step(memory, warpgroup, scores, gradients);
      auto kept = kept_scores<Tiles, true>(in, at, now.head, now.query);
      if constexpr (Tiles::drops) {
        kept = ScoreBits<Tiles>::transposed([&](int lane) { return shuffle(kept, lane); });
      }
      const auto* statistics = reinterpret_cast<const QueryStatistics*>(memory.extra());
      wgmma_wait<1>();
      pin_all(scores);
      seeing.hide(scores, now.query);
      scores.for_each([&](float& score, Slot slot) {
        score = in.probability(score, statistics[slot.column()]);
      });
      memory.finish_before_waiting(scores);

      wgmma_wait<0>();
      pin_all(gradients);
      if (steps == 1) memory.own.release();
      scores.for_each([&](float& probability, Slot slot) {
        in.differentiate(probability, gradients[slot], kept[slot], statistics[slot.column()]);
      });
      typename Tiles::Weights probabilities, score_gradients;
      probabilities.round(scores);
      score_gradients.round(gradients);
      Tiles::start_mixing(of_values, probabilities, memory.second_tile());
      Tiles::start_mixing(of_keys, score_gradients, memory.first_tile());
      Tiles::await_mixing(of_values, probabilities);
      Tiles::await_mixing(of_keys, score_gradients);
      memory.first.release();
      memory.second.release();
      memory.first.advance();
      memory.second.advance();
    }
    of_keys.for_each([&](float& value, Slot) { value *= in.options.scale; });
    of_values.for_each([&](float& value, Slot) { value *= in.options.dropout.scale; });
    memory.store(of_keys, out.k, at);
    memory.store(of_values, out.v, at);
  }
};

}  // namespace

bool suits(const kernel::FlashAttentionBackward& k) {
  return suits(k.forward) && suits_tensor_cores(k);
}

void run(const Target& target, const kernel::FlashAttentionBackward& k) {
  Queue& queue = target.queue;
  const kernel::HeadLayout& layout = k.forward.layout;
  const auto in = BackwardOperands::gather(queue, k);
  const BackwardMaps maps = {map_of(queue, in.q, layout.heads, layout.samples),
                             map_of(queue, in.k, layout.key_value_heads(), layout.samples),
                             map_of(queue, in.v, layout.key_value_heads(), layout.samples),
                             map_of(queue, in.out_gradient, layout.heads, layout.samples)};
  // With the longest tasks first, two waves of them end at about the same time.
  const bool fills_chip =
      layout.samples * layout.key_value_heads() * divide_up(layout.keys, block_rows) >=
      2 * target.multiprocessors;
  with_attention_shape(k.forward, [&]<int size, bool drops>() {
    using OfQueries = QueryGradient<AttentionTiles<size, 128, drops>>;
    const Tasks by_query = Tasks::of(queue, layout.samples, layout.heads, layout.queries, true);
    const Head q_gradient = Head::of(k.q_gradient, layout.queries, layout.head_size);
    launch_persistent<1>(target, by_query.count(), OfQueries::Memory::bytes,
                         OfQueries{maps, in, q_gradient, by_query, target.stalled});

    // Two results of 128 features, or dropout, leave registers for half as many scores.
    using OfKeys = KeyGradients<AttentionTiles<size, size == 64 && !drops ? 128 : 64, drops>>;
    compute_key_gradients(queue, k, fills_chip, [&](const KeyOutputs& out) {
      const Tasks by_key = Tasks::of(queue, layout.samples, out.heads, layout.keys, false);
      launch_persistent<1>(target, by_key.count(), OfKeys::Memory::bytes,
                           OfKeys{maps, in, out, by_key, target.stalled});
    });
  });
}

}  // namespace plait::cuda::own::hopper
