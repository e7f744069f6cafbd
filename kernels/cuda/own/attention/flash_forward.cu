// Flash attention with Ampere's instructions. A block keeps its queries, and streams the keys and
// values past them.

#include "kernels/cuda/own/attention/flash.h"
#include "kernels/cuda/own/attention/online_softmax.h"
#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda::own {
namespace {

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
    const auto fetch = [&](int stage, int key) { fetch_keys(buffers, in, at, stage, key); };
    const Span keys = in.keys_of(at, tiles.rows(), Tiles::step);
    fetch(0, keys.begin);
    buffers.arrive();

    const auto queries = buffers.template own<0>();
    OnlineSoftmax<Tiles> softmax(in.options.scale);
    typename Tiles::Result result;
    buffers.stream(keys.begin, keys.end, fetch, [&](int stage, int key) {
      typename Tiles::Scores scores;
      tiles.multiply_transposed(scores, queries, buffers.streamed(stage, 0));
      cap<Tiles>(scores, in.options);
      block.hide(scores, key);
      softmax.weigh(scores);
      softmax.rescale(result);
      block.drop(scores, buffers.mask(stage, Tiles::step));
      tiles.multiply(result, scores, buffers.streamed(stage, 1), at.first_feature);
    });

    softmax.finish(result, in, at, log_sum_exp);
    tiles.store(result, buffers.of_warp(0), out.of_head(at.sample, at.head), at.warp_row,
                at.first_feature);
  }
};

template <class Tiles>
void forward(Queue& queue, const kernel::FlashAttention& k, const Tiles& tiles) {
  const Head out = Head::of(k.out, k.layout.queries, k.layout.value_size);
  const Tiling<Tiles> tiling(tiles, k.layout.heads, out);
  launch<most_flash_threads, flash_blocks>(
      queue, tiling.grid(k.layout.samples, Buffers<Tiles, 1>{tiles}.bytes()),
      FlashForward<Tiles>{tiling, Operands::of(k), out, k.log_sum_exp.data<float>()});
}

}  // namespace

// Every tensor-core shape fits the 99 KiB of shared memory of the smallest supported chips. Keys
// and values are padded to one size, and under a cap to at least 128, since few such models have
// smaller heads.
void ampere::run(Queue& queue, const kernel::FlashAttention& k) {
  const int size = k.layout.larger_size();
  const auto run = [&](const auto& tiles) { forward(queue, k, tiles); };
  if (!suits_tensor_cores(k) || size > largest_tensor_core_head) {
    with_cap(k, run, plain_tiles<1>(queue.chip(), size));
  } else if (size <= 64 && k.softmax_options.soft_cap == 0) {
    run(TensorCoreTiles<64, 2, 64, 1>{});
  } else if (size <= 128) {
    with_cap(k, run, TensorCoreTiles<128, 2, 32, 0>{});
  } else {
    with_cap(k, run, TensorCoreTiles<256, 1, 32, 0>{});
  }
}

}  // namespace plait::cuda::own
