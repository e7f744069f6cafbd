// Flash attention on wgmma. While a warpgroup turns one step's scores into weights, the tensor
// cores mix the values by those of the step before.

#include "kernels/cuda/calls/attention_call.h"
#include "kernels/cuda/own/attention/online_softmax.h"
#include "kernels/cuda/own/hopper/attention.h"

namespace plait::cuda::own::hopper {
namespace {

template <class Tiles>
struct Forward {
  using Memory = AttentionMemory<Tiles, 1>;

  TensorMap q, k, v;
  Operands in;
  Head out;
  float* log_sum_exp;
  Tasks tasks;
  std::int32_t* stalled;

  PLAIT_DEVICE void operator()() const {
    Memory memory(stalled);
    specialize_warps(
        [&] {
          memory.produce(tasks, [&](const BlockOrigin& at) {
            memory.kept_tile(0).load(q, {0, at.first_row, at.head, at.sample}, memory.own.full());
            stream_keys(memory, in, k, v, at);
          });
        },
        [&](int warpgroup) {
          memory.consume(tasks, [&](const BlockOrigin& at) { attend(memory, at, warpgroup); });
        });
  }

  PLAIT_DEVICE void attend(Memory& memory, const BlockOrigin& at, int warpgroup) const {
    const Span keys = streamed_keys<Tiles>(in, at);
    const LaneSpans<Tiles> seen = keys_seen<Tiles>(in, at);
    OnlineSoftmax<Tiles> softmax(in.options.scale);
    typename Tiles::Scores scores(Unset{});
    typename Tiles::Weights weights;
    typename Tiles::Result result;

    const auto start_scores = [&] {
      memory.first.await_full();
      Tiles::start_scores(scores, memory.kept_tile(0, warpgroup), memory.first_tile());
    };
    const auto weigh = [&](int key, const ScoreBits<Tiles>& kept) {
      pin_all(scores);
      memory.first.release();
      memory.first.advance();
      if (key + Tiles::step >= keys.end) memory.own.release();
      seen.hide(scores, key);
      softmax.weigh(scores);
      kept.clear_others(scores);
    };
    const auto start_mixing = [&] {
      memory.second.await_full();
      Tiles::start_mixing(result, weights, memory.second_tile());
    };
    const auto await_mixing = [&] {
      Tiles::await_mixing(result, weights);
      memory.second.release();
      memory.second.advance();
    };

    start_scores();
    auto kept = kept_scores<Tiles, false>(in, at, at.head, keys.begin);
    wgmma_wait<0>();
    weigh(keys.begin, kept);
    weights.round(scores);
    PLAIT_ROLLED
    for (int key = keys.begin + Tiles::step; key < keys.end; key += Tiles::step) {
      start_scores();
      start_mixing();
      kept = kept_scores<Tiles, false>(in, at, at.head, key);
      wgmma_wait<1>();
      weigh(key, kept);
      memory.finish_before_waiting(scores);
      await_mixing();
      weights.round(scores);
      softmax.rescale(result);
    }
    start_mixing();
    await_mixing();
    softmax.finish(result, in, at, log_sum_exp);
    memory.store(result, out, at);
  }
};

}  // namespace

bool suits(const kernel::FlashAttention& k) {
  return suits_tensor_cores(k) && k.layout.head_size <= largest_head &&
         has_one_size_and_no_cap(k) && !k.softmax_options.explicit_mask;
}

void run(const Target& target, const kernel::FlashAttention& k) {
  Queue& queue = target.queue;
  const kernel::HeadLayout& layout = k.layout;
  const Operands in = Operands::of(k);
  const Tasks tasks = Tasks::of(queue, layout.samples, layout.heads, layout.queries, true);
  with_attention_shape(k, [&]<int size, bool drops>() {
    using Body = Forward<AttentionTiles<size, 128, drops>>;
    launch_persistent<1>(target, tasks.count(), Body::Memory::bytes,
                         Body{map_of(queue, in.q, layout.heads, layout.samples),
                              map_of(queue, in.k, layout.key_value_heads(), layout.samples),
                              map_of(queue, in.v, layout.key_value_heads(), layout.samples), in,
                              Head::of(k.out, layout.queries, layout.head_size),
                              k.log_sum_exp.data<float>(), tasks, target.stalled});
  });
}

}  // namespace plait::cuda::own::hopper
