#include "kernels/cuda/dispatch.h"

#include <limits>

#include "core/error.h"
#include "kernels/cuda/dispatch_attention.h"
#include "kernels/cuda/dispatch_products.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda {
namespace {

class Dispatcher {
 public:
  explicit Dispatcher(Queue& queue) : queue_(queue) {}

  template <class Own>
  void operator()(const Own& k) const {
    own::run(queue_, k);
  }

  void operator()(const kernel::Matmul& k) const { enqueue_product(queue_, k); }
  void operator()(const kernel::BatchedMatmul& k) const { enqueue_product(queue_, k); }
  void operator()(const kernel::GroupedMatmul& k) const { enqueue_product(queue_, k); }
  void operator()(const kernel::HeadProduct& k) const { enqueue_product(queue_, k); }

  void operator()(const kernel::MatmulActivate& k) const { multiply_with_activation(k); }
  void operator()(const kernel::MatmulActivateBackward& k) const { multiply_with_activation(k); }
  // cuBLASLt's epilogue for a bias's gradient is a pass of its own, at 2 of an H100's 3 TB/s.
  void operator()(const kernel::MatmulColumnSum& k) const { for_each_part(k, *this); }

  void operator()(const kernel::FlashAttention& k) const { enqueue_attention(queue_, k); }
  void operator()(const kernel::FlashAttentionBackward& k) const { enqueue_attention(queue_, k); }

 private:
  void multiply_with_activation(const kernel::Fused auto& k) const {
    if (!multiply_with_epilogue(queue_, gemm_call(k))) for_each_part(k, *this);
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
