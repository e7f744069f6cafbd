#include "kernels/cuda/dispatch_tensor_cores.h"

#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/own/kernels.h"

namespace plait::cuda::own {
namespace {

template <class K>
void run_on_tensor_cores(Queue& queue, const K& k) {
  runs_on_hopper(queue, k) ? hopper::run({queue}, k) : ampere::run(queue, k);
}

// Read by rows, a column-major matrix is its transpose.
Tensor by_rows(const GemmMatrix& x) {
  return Tensor::at(x.data, x.type, x.columns, x.leading).slice_columns({0, x.rows});
}

}  // namespace

// So a GemmCall's b is the left operand here.
void multiply(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  const Tensor bias = call.bias ? Tensor::at(call.bias, call.d.type, 1, call.d.rows) : Tensor{};
  const kernel::Matmul first = {by_rows(call.b),
                                call.transpose_b,
                                by_rows(call.a),
                                call.transpose_a,
                                bias,
                                by_rows(call.d),
                                call.accumulate,
                                grid,
                                leaves};
  run_on_tensor_cores(queue, MatmulBatch{first, call.batches, call.b.batch_stride,
                                         call.a.batch_stride, call.d.batch_stride});
}

void run(Queue& queue, const kernel::GroupedMatmul& k) { run_on_tensor_cores(queue, k); }
void run(Queue& queue, const kernel::FlashAttention& k) { run_on_tensor_cores(queue, k); }
void run(Queue& queue, const kernel::FlashAttentionBackward& k) { run_on_tensor_cores(queue, k); }

}  // namespace plait::cuda::own
