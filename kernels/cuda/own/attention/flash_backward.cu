// With P the probabilities and D dropout's factors, the scores' gradient is
//
//   dS = P ∘ (D ∘ (dO Vᵀ) - δ),  where δ = Σ dO ∘ O in each row,
//
// and dQ = scale dS K, dK = scale dSᵀ Q, dV = (D ∘ P)ᵀ dO. One kernel keeps queries and sums dQ,
// and another keeps keys and sums dK and dV. Both rebuild dS, which makes seven products in place
// of five, but no two blocks ever add to one element, so the result repeats exactly.

#include "kernels/cuda/own/attention/flash.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own {
namespace {

struct alignas(8) QueryStatistics {
  float log2_normalizer;
  float delta;  // δ above.
};

// QueryStatistics by sample, head and query. Each head is padded to whole tiles with queries whose
// probabilities are all zero.
struct StatisticsTable {
  static constexpr int padding = 128;
  QueryStatistics* data;
  int heads;
  int padded_queries;

  PLAIT_DEVICE QueryStatistics* of(int sample, int head) const {
    return data + (Index{sample} * heads + head) * padded_queries;
  }
};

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

struct BackwardOperands : Operands {
  Head out_gradient;
  StatisticsTable statistics;

  PLAIT_DEVICE float probability(float score, const QueryStatistics& query) const {
    return fast_exp2(fmaf(score, options.scale * log2_e, -query.log2_normalizer));
  }
  // `dropped_gradient` is dO Vᵀ, or zero where it was dropped.
  PLAIT_DEVICE float score_gradient(float probability, float dropped_gradient,
                                    const QueryStatistics& query) const {
    return probability * fmaf(dropped_gradient, options.dropout.scale, -query.delta);
  }
};

template <class Tiles>
struct QueryGradient {
  Tiling<Tiles> tiling;
  BackwardOperands in;
  Head q_gradient;

  PLAIT_DEVICE void operator()() const {
    const Tiles& tiles = tiling.tiles;
    const Buffers<Tiles, 2> buffers = {tiles};
    const BlockOrigin at = tiling.origin(true);
    const QueryBlock<Tiles> block(tiles, in.options, at);
    tiles.fetch(buffers.of_block(0), tiles.rows(), in.q.of_head(at.sample, at.head), at.first_row);
    tiles.fetch(buffers.of_block(1), tiles.rows(), in.out_gradient.of_head(at.sample, at.head),
                at.first_row);
    QueryStatistics statistics[2 * Tiles::strips];
    PLAIT_UNROLL
    for (int line = 0; line < 2 * Tiles::strips; ++line) {
      statistics[line] = in.statistics.of(at.sample, at.head)[at.warp_row + row_of_line(line)];
    }
    const auto fetch = [&](int stage, int key) { in.fetch_keys(buffers, at, stage, key); };
    fetch(0, block.begin());
    buffers.arrive();

    const auto queries = buffers.template own<0>();
    const auto out_gradients = buffers.template own<1>();
    typename Tiles::Result result;
    buffers.stream(block.begin(), block.end(), fetch, [&](int stage, int key) {
      typename Tiles::Scores scores, gradients;
      tiles.multiply_transposed(scores, queries, buffers.streamed(stage, 0));
      block.hide(scores, key);
      tiles.multiply_transposed(gradients, out_gradients, buffers.streamed(stage, 1));
      block.drop(gradients, buffers.mask(stage, Tiles::step));
      scores.for_each([&](float& score, Slot slot) {
        const QueryStatistics& query = statistics[slot.line()];
        score = in.score_gradient(in.probability(score, query), gradients[slot], query);
      });
      tiles.multiply(result, scores, buffers.streamed(stage, 0), at.first_feature);
    });

    result.for_each([&](float& value, Slot) { value *= in.options.scale; });
    tiles.store(result, buffers.of_warp(0), q_gradient.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
  }
};

// Here scores are transposed: a row is a key, and a column a query.
template <class Tiles>
struct KeyGradients {
  using Scores = typename Tiles::Scores;
  using Result = typename Tiles::Result;

  // Steps through the queries that see the block's keys, in each head that shares them.
  struct QueryCursor {
    int begin, end, head, end_head, query;

    PLAIT_DEVICE QueryCursor(const Operands& in, int group, const BlockOrigin& at, int keys) {
      const Visibility& visibility = in.options.visibility;
      const int group_start = at.head * group - in.layout.first_head % group;
      head = larger(0, group_start);
      end_head = smaller(in.layout.heads, group_start + group);
      const Span first = visibility.queries_that_see(at.sample, at.first_row);
      const Span last = visibility.queries_that_see(at.sample, at.first_row + keys - 1);
      query = begin = visibility.explicit_mask ? 0 : first.begin / Tiles::step * Tiles::step;
      end = visibility.explicit_mask ? visibility.queries : last.end;
    }

    PLAIT_DEVICE int rows() const {
      return (end_head - head) * ((end - begin + Tiles::step - 1) / Tiles::step * Tiles::step);
    }
    PLAIT_DEVICE void advance() {
      query += Tiles::step;
      if (query < end) return;
      query = begin;
      ++head;
    }
  };

  Tiling<Tiles> tiling;
  BackwardOperands in;
  Head k_gradient, v_gradient;
  int group;  // The query heads that add to one head of those.

  PLAIT_DEVICE void operator()() const {
    const Tiles& tiles = tiling.tiles;
    const Buffers<Tiles, 2> buffers = {tiles};
    const BlockOrigin at = tiling.origin(false);
    const int key_head = group == 1 ? in.layout.key_value_head(at.head) : at.head;
    tiles.fetch(buffers.of_block(0), tiles.rows(), in.k.of_head(at.sample, key_head), at.first_row);
    tiles.fetch(buffers.of_block(1), tiles.rows(), in.v.of_head(at.sample, key_head), at.first_row);

    const QueryCursor start(in, group, at, tiles.rows());
    QueryCursor ahead = start, now = start;
    const auto fetch_next = [&](int stage, int /*row*/) {
      fetch(stage, at, ahead.head, ahead.query);
      ahead.advance();
    };
    fetch_next(0, 0);
    buffers.arrive();

    const auto keys = buffers.template own<0>();
    const auto values = buffers.template own<1>();
    const Span seeing_all = queries_that_see_all(at);
    Result of_keys, of_values;
    buffers.stream(0, start.rows(), fetch_next, [&](int stage, int /*row*/) {
      Scores scores, gradients;
      tiles.multiply_transposed(scores, keys, buffers.streamed(stage, 0));
      tiles.multiply_transposed(gradients, values, buffers.streamed(stage, 1));
      hide(scores, at, now.query, seeing_all);
      differentiate(stage, scores, gradients);
      tiles.multiply(of_values, scores, buffers.streamed(stage, 1), at.first_feature);
      tiles.multiply(of_keys, gradients, buffers.streamed(stage, 0), at.first_feature);
      now.advance();
    });

    of_keys.for_each([&](float& value, Slot) { value *= in.options.scale; });
    of_values.for_each([&](float& value, Slot) { value *= in.options.dropout.scale; });
    tiles.store(of_keys, buffers.of_warp(0), k_gradient.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
    tiles.store(of_values, buffers.of_warp(1), v_gradient.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
  }

  PLAIT_DEVICE void fetch(int stage, const BlockOrigin& at, int head, int query) const {
    const Buffers<Tiles, 2> buffers = {tiling.tiles};
    buffers.fetch_pair(stage, in.q.of_head(at.sample, head),
                       in.out_gradient.of_head(at.sample, head), query);
    if (const int pair = 2 * thread_index(); pair < Tiles::step) {
      copy_async(buffers.streamed(stage, 2) + pair * sizeof(QueryStatistics),
                 in.statistics.of(at.sample, head) + query + pair, true);
    }
    buffers.mask(stage, tiling.tiles.rows())
        .fetch(in.options, in.drawn, at.sample, head, query, at.first_row);
  }

  // Turns the scores into dropped probabilities, and dO Vᵀ into the scores' gradient.
  PLAIT_DEVICE void differentiate(int stage, Scores& scores, Scores& gradients) const {
    const Buffers<Tiles, 2> buffers = {tiling.tiles};
    const ScoreBits<Tiles> kept = transposed(buffers.mask(stage, tiling.tiles.rows()));
    const auto* statistics = reinterpret_cast<const QueryStatistics*>(buffers.streamed(stage, 2));
    scores.for_each([&](float& score, Slot slot) {
      const QueryStatistics of_query = statistics[slot.column()];
      const float probability = in.probability(score, of_query);
      gradients[slot] = in.score_gradient(probability, kept[slot] ? gradients[slot] : 0, of_query);
      score = kept[slot] ? probability : 0;
    });
  }

  // The queries that see every one of the warp's keys.
  PLAIT_DEVICE Span queries_that_see_all(const BlockOrigin& at) const {
    const Visibility& visibility = in.options.visibility;
    const int last_key = at.warp_row + Tiles::strips * strip_rows - 1;
    return {visibility.queries_that_see(at.sample, last_key).begin,
            visibility.queries_that_see(at.sample, at.warp_row).end};
  }

  PLAIT_DEVICE void hide(Scores& scores, const BlockOrigin& at, int query, Span seeing_all) const {
    const Visibility& visibility = in.options.visibility;
    if (visibility.explicit_mask) {
      apply_mask<Tiles>(scores, [&](int row, int column) {
        return visibility.mask_hides(at.sample, query + column, at.warp_row + row);
      });
    } else if (!seeing_all.covers(query, Tiles::step)) {
      hide_outside<Tiles>(scores, query, [&](int row) {
        return visibility.queries_that_see(at.sample, at.warp_row + row);
      });
    }
  }

  // The bits of a lane's transposed scores belong to two lanes of the forward pass: one for its
  // even queries and one for its odd.
  template <class Mask>
  PLAIT_DEVICE ScoreBits<Tiles> transposed(const Mask& mask) const {
    ScoreBits<Tiles> kept;
    PLAIT_UNROLL
    for (int strip = 0; strip < Tiles::strips; ++strip) {
      kept.of_strip[strip] = ~0U;
      if (!in.options.dropout) continue;
      const auto of_query = [&](int odd) {
        const int holder = attention_lane(2 * place_in_quad() + odd, quad_index());
        std::uint32_t bits = 0;
        PLAIT_UNROLL
        for (int tile = 0; tile < Tiles::step / 16; ++tile) {
          bits |= mask.kept(tile, warp_index() * Tiles::strips + strip, holder) << (8 * tile);
        }
        bits >>= quad_index() & 1;
        // In each byte, the bit for the later queries and that for the later keys change places.
        return (bits & 0x41414141U) | (bits & 0x04040404U) << 2 | (bits & 0x10101010U) >> 2;
      };
      kept.of_strip[strip] = of_query(0) | of_query(1) << 1;
    }
    return kept;
  }
};

template <class QueryTiles, class KeyTiles>
void backward(Queue& queue, const kernel::FlashAttentionBackward& k, const QueryTiles& query_tiles,
              const KeyTiles& key_tiles) {
  const kernel::HeadLayout& layout = k.forward.layout;
  const auto head_of = [&](const Tensor& tensor) {
    return Head::of(tensor, layout.queries, layout.head_size);
  };
  BackwardOperands in = {Operands::of(k.forward), head_of(k.out_gradient), {}};
  with_element(k.out_gradient.type,
               [&]<class T>(T) { in.statistics = gather_statistics<T>(queue, k); });

  const Tiling<QueryTiles> by_query(query_tiles, layout.heads, in.q);
  launch<most_flash_threads, flash_blocks>(
      queue, by_query.grid(layout.samples, Buffers<QueryTiles, 2>{query_tiles}.bytes()),
      QueryGradient<QueryTiles>{by_query, in, head_of(k.q_gradient)});
  const Tiling<KeyTiles> by_key(key_tiles, k.gradient_layout().key_value_heads(), in.k);
  launch<most_flash_threads, flash_blocks>(
      queue, by_key.grid(layout.samples, Buffers<KeyTiles, 2>{key_tiles}.bytes()),
      KeyGradients<KeyTiles>{by_key, in, head_of(k.k_gradient), head_of(k.v_gradient),
                             k.gradient_layout().group});
}

}  // namespace

void run(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const int size = k.forward.layout.head_size;
  if (!suits_tensor_cores(k) || size > largest_tensor_core_head) {
    const PlainTiles tiles = plain_tiles<2>(queue.chip(), size);
    backward(queue, k, tiles, tiles);
  } else if (size <= 64) {
    backward(queue, k, TensorCoreTiles<64, 2, 32, 2>{}, TensorCoreTiles<64, 1, 64, 2>{});
  } else if (size <= 128) {
    backward(queue, k, TensorCoreTiles<128, 1, 64, 1>{}, TensorCoreTiles<128, 1, 32, 1>{});
  } else {
    // Two results of 256 features would take all of a thread's registers.
    backward(queue, k, TensorCoreTiles<256, 1, 16, 0>{}, TensorCoreTiles<256, 1, 16, 0, 128>{});
  }
}

}  // namespace plait::cuda::own
