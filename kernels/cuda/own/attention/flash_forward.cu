// A block keeps its queries, streams the keys and values past them, and rescales its running
// result whenever a row's largest score grows (Dao, 2023).

#include "kernels/cuda/own/attention/flash.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own {
namespace {

// The softmax so far of each of a lane's rows.
template <class Tiles>
class OnlineSoftmax {
 public:
  static constexpr int lines = 2 * Tiles::strips;

  PLAIT_DEVICE explicit OnlineSoftmax(float scale) : scale_(scale) {
    PLAIT_UNROLL
    for (float& largest : largest_) largest = lowest_score;
  }

  // Turns raw scores into unnormalised weights, and rescales `result` to the new largest scores.
  PLAIT_DEVICE void update(typename Tiles::Scores& scores, typename Tiles::Result& result) {
    const float to_log2 = scale_ * log2_e;
    float rescale[lines];
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) rescale[line] = largest_[line];
    scores.for_each([&](float score, Slot slot) {
      largest_[slot.line()] = fmaxf(largest_[slot.line()], score);
    });
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) {
      largest_[line] = reduce_lanes(largest_[line], 4, Largest{});
      rescale[line] = fast_exp2((rescale[line] - largest_[line]) * to_log2);
      sum_[line] *= rescale[line];
    }
    scores.for_each([&](float& score, Slot slot) {
      score = fast_exp2(fmaf(score, to_log2, -largest_[slot.line()] * to_log2));
      sum_[slot.line()] += score;
    });
    result.for_each([&](float& value, Slot slot) { value *= rescale[slot.line()]; });
  }

  // Normalises `result` to weights that sum to `total`, and calls report(row, its log-sum-exp).
  template <class Report>
  PLAIT_DEVICE void finish(typename Tiles::Result& result, float total, Report report) const {
    float share[lines];
    PLAIT_UNROLL
    for (int line = 0; line < lines; ++line) {
      const float sum = reduce_lanes(sum_[line], 4, Add{});
      share[line] = total * fast_reciprocal(sum);
      if (place_in_quad() == 0) report(row_of_line(line), largest_[line] * scale_ + logf(sum));
    }
    result.for_each([&](float& value, Slot slot) { value *= share[slot.line()]; });
  }

 private:
  float scale_;
  float largest_[lines];
  float sum_[lines] = {};  // Of this lane's columns alone.
};

template <class Tiles>
struct FlashForward {
  Tiling<Tiles> tiling;
  Operands in;
  Head out;
  float* log_sum_exp;

  PLAIT_DEVICE void operator()() const {
    const Tiles& tiles = tiling.tiles;
    const Buffers<Tiles, 1> buffers = {tiles};
    const BlockOrigin at = tiling.origin(true);
    const QueryBlock<Tiles> block(tiles, in.options, at);
    tiles.fetch(buffers.of_block(0), tiles.rows(), in.q.of_head(at.sample, at.head), at.first_row);
    const auto fetch = [&](int stage, int key) { in.fetch_keys(buffers, at, stage, key); };
    fetch(0, block.begin());
    buffers.arrive();

    const auto queries = buffers.template own<0>();
    OnlineSoftmax<Tiles> softmax(in.options.scale);
    typename Tiles::Result result;
    buffers.stream(block.begin(), block.end(), fetch, [&](int stage, int key) {
      typename Tiles::Scores scores;
      tiles.multiply_transposed(scores, queries, buffers.streamed(stage, 0));
      block.hide(scores, key);
      softmax.update(scores, result);
      block.drop(scores, buffers.mask(stage, Tiles::step));
      tiles.multiply(result, scores, buffers.streamed(stage, 1), at.first_feature);
    });

    float* of_head = log_sum_exp + (Index{at.sample} * in.layout.heads + at.head) * out.rows;
    softmax.finish(result, in.options.dropout.scale, [&](int row, float value) {
      if (at.first_feature == 0 && at.warp_row + row < out.rows) of_head[at.warp_row + row] = value;
    });
    tiles.store(result, buffers.of_warp(0), out.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
  }
};

template <class Tiles>
void forward(Queue& queue, const kernel::FlashAttention& k, const Tiles& tiles) {
  const Head out = Head::of(k.out, k.layout.queries, k.layout.head_size);
  const Tiling<Tiles> tiling(tiles, k.layout.heads, out);
  launch<most_flash_threads, flash_blocks>(
      queue, tiling.grid(k.layout.samples, Buffers<Tiles, 1>{tiles}.bytes()),
      FlashForward<Tiles>{tiling, Operands::of(k), out, k.log_sum_exp.data<float>()});
}

}  // namespace

// Every shape fits the 99 KiB of shared memory of the smallest supported chips.
void run(Queue& queue, const kernel::FlashAttention& k) {
  const int size = k.layout.head_size;
  if (!suits_tensor_cores(k) || size > largest_tensor_core_head) {
    forward(queue, k, plain_tiles<1>(queue.chip(), size));
  } else if (size <= 64) {
    forward(queue, k, TensorCoreTiles<64, 2, 64, 1>{});
  } else if (size <= 128) {
    forward(queue, k, TensorCoreTiles<128, 2, 32, 0>{});
  } else {
    forward(queue, k, TensorCoreTiles<256, 1, 32, 0>{});
  }
}

}  // namespace plait::cuda::own
