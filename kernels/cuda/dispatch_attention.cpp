#include "core/error.h"
#include "kernels/cuda/calls/attention_call.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda {
namespace {

// cuDNN chooses its kernels from a call's whole shape, so the exact mode does without it.
template <class Flash>
bool library_accepts(Queue& queue, const Flash& k) {
  const auto call = attention_call(k);
  return call && !queue.is_exact() && queue.can_attend(*call);
}

// Only cuDNN can redraw its own mask, so with dropout it must take the backward pass as well.
bool library_takes(Queue& queue, const kernel::FlashAttention& k) {
  return library_accepts(queue, k) &&
         (k.softmax_options.dropout.probability == 0 ||
          library_accepts(queue, kernel::FlashAttentionBackward{k, k.out, k.q, k.k, k.v}));
}

void attend(Queue& queue, AttentionCall call, const kernel::SoftmaxOptions& softmax_options) {
  if (call.graph.dropout > 0) {
    auto* seed = static_cast<std::byte*>(own::library_seed(queue, softmax_options));
    call.data[Role::seed] = seed;
    call.data[Role::offset] = seed + 16;
  }
  queue.attend(call);
}

}  // namespace

void enqueue_attention(Queue& queue, const kernel::FlashAttention& k) {
  if (!(k.softmax_options.scale > 0)) {
    refuse("Flash attention on a GPU needs a positive scale, not {}. Use attention.flash=false.",
           k.softmax_options.scale);
  }
  if (own::can_decode(k)) {
    own::decode(queue, k);
  } else if (library_takes(queue, k)) {
    attend(queue, *attention_call(k), k.softmax_options);
  } else {
    own::run(queue, k);
  }
  if (k.softmax_options.sinks) own::add_sinks(queue, k);
}

void enqueue_attention(Queue& queue, const kernel::FlashAttentionBackward& k) {
  const kernel::SoftmaxOptions& softmax_options = k.forward.softmax_options;
  // Without dropout, either backward kernel can follow either forward one. On Hopper ours is
  // preferred, since cuDNN's needs a large workspace. The two have not been timed against each
  // other.
  const bool dropout = softmax_options.dropout.probability > 0;
  if (dropout ? !library_takes(queue, k.forward) : runs_on_hopper(queue, k)) {
    return own::run(queue, k);
  }
  if (library_accepts(queue, k)) return attend(queue, *attention_call(k), softmax_options);
  if (dropout) {
    fail(
        "cuDNN drew attention's dropout mask but cannot run its backward pass. Use "
        "parallel.tensor.dropout_seeds=global.");
  }
  own::run(queue, k);
}

}  // namespace plait::cuda
