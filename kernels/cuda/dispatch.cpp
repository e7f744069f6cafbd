#include "kernels/cuda/dispatch.h"

#include <limits>

#include "core/error.h"
#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/dispatch_attention.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda {
namespace {

// The libraries choose their kernels from a call's whole shape, so the exact mode uses none.
class Dispatcher {
 public:
  explicit Dispatcher(Queue& queue) : queue_(queue) {}

  template <class Own>
  void operator()(const Own& k) const {
    own::run(queue_, k);
  }

  void operator()(kernel::Matmul k) const {
    // The epilogue reads a bias of the output's type, in aligned vectors.
    if (k.bias && (k.bias.type != k.out.type || k.bias.address % 16 != 0)) {
      const Tensor bias = queue_.scratch(k.out.type, 1, k.bias.columns);
      own::run(queue_, kernel::Copy{k.bias, bias});
      k.bias = bias;
    }
    if (k.grid || queue_.is_exact()) return own::multiply(queue_, gemm_call(k), k.grid, k.leaves);
    for (const kernel::Matmul& part : aligned_parts(k)) multiply(gemm_call(part));
  }

  void operator()(const kernel::MatmulActivate& k) const { multiply_with_activation(k); }
  void operator()(const kernel::MatmulActivateBackward& k) const { multiply_with_activation(k); }

  void operator()(const kernel::MatmulColumnSum& k) const {
    kernel::MatmulColumnSum overwriting = k;
    Tensor& sums = overwriting.bias.out;
    if (k.bias.accumulate) sums = queue_.scratch(DType::f32, 1, sums.columns);
    if (!library_multiplies(overwriting)) return for_each_part(k, *this);
    if (k.bias.accumulate) own::run(queue_, kernel::Copy{sums, k.bias.out, true});
  }

  void operator()(kernel::HeadProduct k) const {
    // Heads that share a key-value head add up in fp32, and are rounded once.
    const Tensor rounded = k.per_key;
    const bool widened = k.into == kernel::HeadProduct::Into::per_key &&
                         rounded.type != DType::f32 && k.layout.key_value_heads() < k.layout.heads;
    if (widened) k.per_key = queue_.scratch(DType::f32, rounded.rows, rounded.columns);
    for (const GemmCall& call : gemm_calls(k)) multiply(call);
    if (widened) own::run(queue_, kernel::Copy{k.per_key, rounded});
  }

  void operator()(const kernel::FlashAttention& k) const { enqueue_attention(queue_, k); }
  void operator()(const kernel::FlashAttentionBackward& k) const { enqueue_attention(queue_, k); }

 private:
  void multiply(const GemmCall& call) const {
    if (queue_.is_exact() || !queue_.multiply(call)) own::multiply(queue_, call);
  }

  // False, with nothing done, unless one call of cuBLASLt does all the parts.
  bool library_multiplies(const kernel::Fused auto& k) const {
    const std::optional<GemmCall> call = gemm_call(k);
    return call && !queue_.is_exact() && queue_.multiply(*call);
  }

  void multiply_with_activation(const kernel::Fused auto& k) const {
    if (!gains_from_fused_gelu(queue_.chip()) || !library_multiplies(k)) for_each_part(k, *this);
  }

  Queue& queue_;
};

}  // namespace

void enqueue(Queue& queue, const Kernel& kernel) { std::visit(Dispatcher(queue), kernel); }

void check_grid(const Chip& chip, const Grid& grid) {
  if (grid.shared_bytes > chip.shared_bytes) {
    refuse(
        "A kernel needs {} bytes of shared memory, but this GPU has {}. For attention heads "
        "this wide, use attention.flash=false.",
        grid.shared_bytes, chip.shared_bytes);
  }
  if (grid.blocks < 1 || grid.blocks > std::numeric_limits<std::int32_t>::max()) {
    fail("A kernel needs {} blocks, which no GPU can launch. Use a smaller train.micro_batch.",
         grid.blocks);
  }
}

}  // namespace plait::cuda
