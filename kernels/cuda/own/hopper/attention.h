#pragma once

// What Hopper's three attention kernels share. A block keeps 128 tokens of one head, and streams
// two other matrices past them: keys and values past queries, or queries and their output gradients
// past keys.

#include "kernels/cuda/own/attention/operands.h"
#include "kernels/cuda/own/attention/score_masks.h"
#include "kernels/cuda/own/hopper/pipeline.h"
#include "kernels/cuda/own/hopper/tiles.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own::hopper {

constexpr int largest_head = 128;

// For heads of up to `padded_size` features, of which `step_rows` tokens are streamed at a time.
template <int padded_size, int step_rows, bool with_dropout>
struct AttentionTiles {
  static constexpr int strips = 1;
  static constexpr int size = padded_size;
  static constexpr int step = step_rows;
  static constexpr bool drops = with_dropout;
  using Scores = Fragment<1, step>;
  using Result = Fragment<1, size>;
  using Kept = SharedTile<block_rows, size>;
  using Streamed = SharedTile<step, size>;

  // Scores in bf16, as the left operand of a product.
  struct Weights {
    Words at[step / wgmma_depth];

    PLAIT_DEVICE void round(const Scores& scores) {
      PLAIT_UNROLL
      for (int i = 0; i < step / wgmma_depth; ++i) at[i] = scores.as_operand(0, i);
    }
    // As `pin_all`.
    PLAIT_DEVICE void pin() {
      PLAIT_UNROLL
      for (int i = 0; i < step / 4; ++i) cuda::pin(at[i / 4].at[i % 4]);
    }
  };

  // Starts scores = own streamedᵀ, as a group of its own.
  PLAIT_DEVICE static void start_scores(Scores& scores, const Kept& own, const Streamed& streamed) {
    wgmma_fence();
    PLAIT_UNROLL
    for (int feature = 0; feature < size; feature += wgmma_depth) {
      wgmma<false, false>(scores.at[0], own.template descriptor<false>(feature),
                          streamed.template descriptor<false>(feature), feature > 0);
    }
    wgmma_commit();
  }

  // Starts result += weights streamed, likewise.
  PLAIT_DEVICE static void start_mixing(Result& result, Weights& weights,
                                        const Streamed& streamed) {
    pin_all(result);
    weights.pin();
    wgmma_fence();
    PLAIT_UNROLL
    for (int token = 0; token < step; token += wgmma_depth) {
      wgmma(result.at[0], weights.at[token / wgmma_depth],
            streamed.template descriptor<true>(token));
    }
    wgmma_commit();
  }
  PLAIT_DEVICE static void await_mixing(Result& result, Weights& weights) {
    wgmma_wait<0>();
    pin_all(result);
    weights.pin();
  }
};

// Calls run.operator()<padded_size, with_dropout>().
template <class Run>
void with_attention_shape(const kernel::FlashAttention& k, Run run) {
  const auto with_size = [&]<int size>() {
    k.softmax_options.dropout.probability > 0 ? run.template operator()<size, true>()
                                              : run.template operator()<size, false>();
  };
  k.layout.head_size <= 64 ? with_size.template operator()<64>()
                           : with_size.template operator()<largest_head>();
}

// Each head of each sample is a matrix of its own, so TMA pads both its tokens and its features
// with zeros.
inline TensorMap map_of(Queue& queue, const Head& first, int heads, int samples) {
  return queue.tensor_map({first.data,
                           {first.size, first.rows, heads, samples},
                           {first.stride, first.size, first.rows * first.stride}});
}

// A kernel's tasks, each of 128 rows of one head. They differ in length, so a block takes the next
// whenever it is done with one.
struct Tasks {
  std::int32_t* taken;
  int heads;      // Of one sample.
  int all_heads;  // Of all.
  int row_blocks;
  bool last_rows_first;

  // For `heads` of each sample, of so many `rows`.
  static Tasks of(Queue& queue, int samples, int heads, int rows, bool last_rows_first) {
    const Tensor counter = queue.scratch(DType::i32, 1, 1);
    own::run(queue, kernel::Zero{counter});
    return {counter.data<std::int32_t>(), heads, samples * heads,
            static_cast<int>(divide_up(rows, block_rows)), last_rows_first};
  }

  PLAIT_PORTABLE int count() const { return all_heads * row_blocks; }

  // Eight heads are worked on together, so that the L2 cache holds what they stream. Their longest
  // tasks come first: those of the last queries, or of the first keys.
  PLAIT_DEVICE BlockOrigin at(unsigned index) const {
    constexpr unsigned together = 8;
    const unsigned first = index / (together * row_blocks) * together;
    const unsigned within = index - first * row_blocks;
    const unsigned width = smaller(together, all_heads - first), head = first + within % width;
    const auto order = static_cast<int>(within / width);
    const int row = (last_rows_first ? row_blocks - 1 - order : order) * block_rows;
    return {static_cast<int>(head / heads), static_cast<int>(head % heads), 0, row,
            row + warp_index() * strip_rows};
  }
};

// A block's shared memory and its barriers: `kept` matrices of its own rows, and a ring for each of
// the two that are streamed. A stage of the first also has `extra_bytes`.
template <class Tiles, int kept, int extra_bytes = 0>
class AttentionMemory {
  using Kept = typename Tiles::Kept;
  using Streamed = typename Tiles::Streamed;
  static constexpr int stages = kept * Kept::bytes + 8 * Streamed::bytes <= 192 << 10 ? 4 : 2;
  static constexpr int streamed_offset = kept * Kept::bytes;
  static constexpr int staging_offset = streamed_offset + 2 * stages * Streamed::bytes;
  static constexpr int extra_offset = staging_offset + consumer_warps * staging_bytes;
  static constexpr int barriers_offset = extra_offset + stages * extra_bytes;
  static constexpr int task_offset = barriers_offset + Ring<1>::bytes + 2 * Ring<stages>::bytes;

 public:
  static constexpr int bytes = task_offset + sizeof(int);

  Ring<1> own;
  Ring<stages> first, second;

  // The whole block makes it.
  PLAIT_DEVICE explicit AttentionMemory(std::int32_t* stalled)
      : own(shared_memory() + barriers_offset, stalled),
        first(shared_memory() + barriers_offset + own.bytes, stalled),
        second(shared_memory() + barriers_offset + own.bytes + first.bytes, stalled) {
    if (thread_index() == 0) {
      own.init();
      first.init();
      second.init();
      fence_async_proxy();
    }
    sync_block();
  }

  // The rows of a kept matrix, from a warpgroup's first.
  PLAIT_DEVICE static Kept kept_tile(int which, int warpgroup = 0) {
    return {shared_memory() + which * Kept::bytes + warpgroup * box_bytes};
  }
  PLAIT_DEVICE Streamed first_tile() const { return streamed(first.stage()); }
  PLAIT_DEVICE Streamed second_tile() const { return streamed(stages + second.stage()); }
  PLAIT_DEVICE std::byte* extra() const {
    return shared_memory() + extra_offset + first.stage() * extra_bytes;
  }

  // The producer takes tasks, and calls fetch(origin) for each. That loads the kept matrices on the
  // barrier `own.full()`, which also tells the consumers of the task.
  template <class Fetch>
  PLAIT_DEVICE void produce(const Tasks& tasks, Fetch fetch) {
    PLAIT_ROLLED
    for (;; own.advance()) {
      const int index = add_atomically(tasks.taken, 1);
      own.await_empty();
      task() = index;
      if (index >= tasks.count()) return arrive(own.full());
      arrive_expecting(own.full(), kept * Kept::bytes);
      fetch(tasks.at(index));
    }
  }

  // Starts loading one step of both streamed matrices. load_extra() follows the first.
  template <class LoadExtra>
  PLAIT_DEVICE void fetch_step(const TensorMap& of_first, const TensorMap& of_second,
                               BoxOrigin origin, LoadExtra load_extra) {
    first.start_filling(Streamed::bytes + extra_bytes);
    first_tile().load(of_first, origin, first.full());
    load_extra();
    second.start_filling(Streamed::bytes);
    second_tile().load(of_second, origin, second.full());
    first.advance();
    second.advance();
  }

  // The consumers call compute(origin) for each task. It releases `own` once it has read the kept
  // matrices for the last time.
  template <class Compute>
  PLAIT_DEVICE void consume(const Tasks& tasks, Compute compute) {
    PLAIT_ROLLED
    for (;; own.advance()) {
      own.await_full();
      const int index = uniform(task());
      if (index >= tasks.count()) return;
      compute(tasks.at(index));
    }
  }

  // Call it between work on `scores` and the wait for a product that is to run beside that work.
  // ptxas would move the wait up, but not across a branch. This one is never taken, since the stage
  // has arrived and is not yet released.
  PLAIT_DEVICE void finish_before_waiting(typename Tiles::Scores& scores) const {
    pin_all(scores);
    second.await_full();
  }

  // Writes the warp's rows of a result.
  PLAIT_DEVICE static void store(const typename Tiles::Result& result, const Head& first_head,
                                 const BlockOrigin& at) {
    const Head head = first_head.of_head(at.sample, at.head);
    store_strip(result,
                {head.at<Bf16>(at.warp_row, 0), head.rows - at.warp_row, head.size, head.stride},
                shared_memory() + staging_offset + warp_index() * staging_bytes);
  }

 private:
  PLAIT_DEVICE static Streamed streamed(int index) {
    return {shared_memory() + streamed_offset + index * Streamed::bytes};
  }
  PLAIT_DEVICE static int& task() { return *reinterpret_cast<int*>(shared_memory() + task_offset); }
};

// What each of a lane's two rows sees, or is seen by. It is read once for a task.
template <class Tiles>
class LaneSpans {
 public:
  // From span_of(row), where rows count from the sample's first.
  template <class SpanOf>
  PLAIT_DEVICE LaneSpans(const BlockOrigin& at, SpanOf span_of)
      : of_line_{span_of(at.warp_row + row_of_line(0)), span_of(at.warp_row + row_of_line(1))} {}

  // Column 0 of the scores stands for the token `first`.
  PLAIT_DEVICE void hide(typename Tiles::Scores& scores, int first) const {
    // Neither bound falls from one row to the next.
    if (Span{of_line_[1].begin, of_line_[0].end}.covers(first, Tiles::step)) return;
    hide_outside<Tiles>(scores, first, [&](int line) { return of_line_[line]; });
  }

 private:
  Span of_line_[2];
};

// What dropout keeps of the warp's scores in the step from `first`, as the forward pass lays it
// out. Each lane fetches or draws its own bits, while the tensor cores make the scores.
template <class Tiles, bool rows_are_keys>
PLAIT_DEVICE ScoreBits<Tiles> kept_scores(const Operands& in, const BlockOrigin& at, int head,
                                          int first) {
  constexpr unsigned side = kernel::SeenTiles::side;
  const auto of_tiles = [&](auto byte_at) {
    return ScoreBits<Tiles>::of_tiles([&](int /*strip*/, int tile) {
      const unsigned own = at.warp_row, streamed = first + tile * side;
      return rows_are_keys ? byte_at(streamed, own) : byte_at(own, streamed);
    });
  };
  if constexpr (!Tiles::drops) {
    return ScoreBits<Tiles>::all();
  } else if (in.drawn.data != nullptr) {
    return of_tiles([&](unsigned query, unsigned key) {
      const std::byte* tile = in.drawn.tile(at.sample, head, query / side, key / side);
      return static_cast<std::uint32_t>(tile[lane_index()]);
    });
  } else {
    const DropoutGenerator draw = in.options.dropout.draw();
    return of_tiles([&](unsigned query, unsigned key) {
      return in.options.kept(draw, at.sample, head, query, key, lane_index());
    });
  }
}

// The producer's part for a task of queries, once it has started loading those.
template <class Tiles, int kept>
PLAIT_DEVICE void stream_keys(AttentionMemory<Tiles, kept>& memory, const Operands& in,
                              const TensorMap& k, const TensorMap& v, const BlockOrigin& at) {
  const Span keys = in.keys_of(at, block_rows, Tiles::step);
  const int head = in.layout.key_value_head(at.head);
  PLAIT_ROLLED
  for (int key = keys.begin; key < keys.end; key += Tiles::step) {
    memory.fetch_step(k, v, {0, key, head, at.sample}, [] {});
  }
}

// The consumers' view of the same keys.
template <class Tiles>
PLAIT_DEVICE Span streamed_keys(const Operands& in, const BlockOrigin& at) {
  const Span keys = in.keys_of(at, block_rows, Tiles::step);
  return {uniform(keys.begin), uniform(keys.end)};
}

template <class Tiles>
PLAIT_DEVICE LaneSpans<Tiles> keys_seen(const Operands& in, const BlockOrigin& at) {
  return {at, [&](int query) { return in.options.visibility.keys_seen_by(at.sample, query); }};
}

}  // namespace plait::cuda::own::hopper
