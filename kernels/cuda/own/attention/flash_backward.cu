// Flash attention's backward pass with Ampere's instructions. backward.h has the arithmetic.

#include "kernels/cuda/own/attention/backward.h"
#include "kernels/cuda/own/attention/flash.h"
#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda::own {
namespace {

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
    const auto fetch = [&](int stage, int key) { fetch_keys(buffers, in, at, stage, key); };
    const Span keys = in.keys_of(at, tiles.rows(), Tiles::step);
    fetch(0, keys.begin);
    buffers.arrive();

    const auto queries = buffers.template own<0>();
    const auto out_gradients = buffers.template own<1>();
    typename Tiles::Result result;
    buffers.stream(keys.begin, keys.end, fetch, [&](int stage, int key) {
      typename Tiles::Scores scores, gradients;
      tiles.multiply_transposed(scores, queries, buffers.streamed(stage, 0));
      cap<Tiles>(scores, in.options);
      block.hide(scores, key);
      tiles.multiply_transposed(gradients, out_gradients, buffers.streamed(stage, 1));
      block.drop(gradients, buffers.mask(stage, Tiles::step));
      scores.for_each([&](float& score, Slot slot) {
        const QueryStatistics& query = statistics[slot.line()];
        score = in.score_gradient(in.probability(score, query), gradients[slot], query) *
                cap_slope<Tiles>(score, in.options);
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

  Tiling<Tiles> tiling;
  BackwardOperands in;
  KeyOutputs out;

  PLAIT_DEVICE void operator()() const {
    const Tiles& tiles = tiling.tiles;
    const Buffers<Tiles, 2> buffers = {tiles};
    const BlockOrigin at = tiling.origin(false);
    const int key_head = out.key_head(in.layout, at);
    tiles.fetch(buffers.of_block(0), tiles.rows(), in.k.of_head(at.sample, key_head), at.first_row);
    tiles.fetch(buffers.of_block(1), tiles.rows(), in.v.of_head(at.sample, key_head), at.first_row);

    const QueryCursor<Tiles::step> start(in, out, at, tiles.rows());
    QueryCursor<Tiles::step> ahead = start, now = start;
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
    buffers.stream(0, start.steps() * Tiles::step, fetch_next, [&](int stage, int /*row*/) {
      Scores scores, gradients;
      tiles.multiply_transposed(scores, keys, buffers.streamed(stage, 0));
      tiles.multiply_transposed(gradients, values, buffers.streamed(stage, 1));
      cap<Tiles>(scores, in.options);
      hide(scores, at, now.query, seeing_all);
      differentiate(stage, scores, gradients);
      tiles.multiply(of_values, scores, buffers.streamed(stage, 1), at.first_feature);
      tiles.multiply(of_keys, gradients, buffers.streamed(stage, 0), at.first_feature);
      now.advance();
    });

    of_keys.for_each([&](float& value, Slot) { value *= in.options.scale; });
    of_values.for_each([&](float& value, Slot) { value *= in.options.dropout.scale; });
    tiles.store(of_keys, buffers.of_warp(0), out.k.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
    tiles.store(of_values, buffers.of_warp(1), out.v.of_head(at.sample, at.head), at.warp_row,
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
    const auto mask = buffers.mask(stage, tiling.tiles.rows());
    auto kept = ScoreBits<Tiles>::all();
    if (in.options.dropout) {
      kept = ScoreBits<Tiles>::transposed([&](int lane) {
        return ScoreBits<Tiles>::of_tiles([&](int strip, int tile) {
          return mask.kept(tile, warp_index() * Tiles::strips + strip, lane);
        });
      });
    }
    const auto* statistics = reinterpret_cast<const QueryStatistics*>(buffers.streamed(stage, 2));
    scores.for_each([&](float& score, Slot slot) {
      const QueryStatistics of_query = statistics[slot.column()];
      const float slope = cap_slope<Tiles>(score, in.options);
      score = in.probability(score, of_query);
      in.differentiate(score, gradients[slot], kept[slot], of_query);
      gradients[slot] *= slope;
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
      hide_outside<Tiles>(scores, query, [&](int line) {
        return visibility.queries_that_see(at.sample, at.warp_row + row_of_line(line));
      });
    }
  }
};

template <class QueryTiles, class KeyTiles>
void backward(Queue& queue, const kernel::FlashAttentionBackward& k, const QueryTiles& query_tiles,
              const KeyTiles& key_tiles) {
  const kernel::HeadLayout& layout = k.forward.layout;
  const auto in = BackwardOperands::gather(queue, k);
  const Tiling<QueryTiles> by_query(query_tiles, layout.heads, in.q);
  launch<most_flash_threads, flash_blocks>(
      queue, by_query.grid(layout.samples, Buffers<QueryTiles, 2>{query_tiles}.bytes()),
      QueryGradient<QueryTiles>{by_query, in,
                                Head::of(k.q_gradient, layout.queries, layout.head_size)});

  const Head& wider = in.k.size < in.v.size ? in.v : in.k;
  const auto tiling = [&](int heads) { return Tiling<KeyTiles>(key_tiles, heads, wider); };
  const auto grid = [&](int heads) {
    return tiling(heads).grid(layout.samples, Buffers<KeyTiles, 2>{key_tiles}.bytes());
  };
  // The blocks differ much in length, and start in no good order. Over four waves that evens out.
  const bool fills_chip =
      grid(layout.key_value_heads()).blocks >= 4 * flash_blocks * queue.chip().multiprocessors;
  compute_key_gradients(queue, k, fills_chip, [&](const KeyOutputs& out) {
    launch<most_flash_threads, flash_blocks>(queue, grid(out.heads),
                                             KeyGradients<KeyTiles>{tiling(out.heads), in, out});
  });
}

}  // namespace

void ampere::run(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const int size = k.forward.layout.larger_size();
  const auto run = [&](const auto&... tiles) { backward(queue, k, tiles...); };
  if (!suits_tensor_cores(k) || size > largest_tensor_core_head) {
    const PlainTiles tiles = plain_tiles<2>(queue.chip(), size);
    with_cap(k.forward, run, tiles, tiles);
  } else if (size <= 128 && k.forward.softmax_options.soft_cap > 0) {
    // The cap needs the registers that would hold the keys.
    run(Capped<TensorCoreTiles<128, 1, 64, 1>>{}, Capped<TensorCoreTiles<128, 1, 32, 0>>{});
  } else if (size <= 64) {
    run(TensorCoreTiles<64, 2, 32, 2>{}, TensorCoreTiles<64, 1, 64, 2>{});
  } else if (size <= 128) {
    run(TensorCoreTiles<128, 1, 64, 1>{}, TensorCoreTiles<128, 1, 32, 1>{});
  } else {
    // Two results of 256 features would take all of a thread's registers.
    with_cap(k.forward, run, TensorCoreTiles<256, 1, 16, 0>{},
             TensorCoreTiles<256, 1, 16, 0, 128>{});
  }
}

}  // namespace plait::cuda::own
