#pragma once

// Our own kernels. core/kernels/ has their contracts. Only integers are added atomically, so all
// repeat exactly.

#include "core/kernel.h"
#include "kernels/cuda/queue.h"

namespace plait::cuda::own {

void run(Queue& queue, const kernel::Zero& k);
void run(Queue& queue, const kernel::Copy& k);
void run(Queue& queue, const kernel::Embed& k);
void run(Queue& queue, const kernel::StoreCache& k);
void run(Queue& queue, const kernel::SumHeads& k);

void run(Queue& queue, const kernel::EmbedBackward& k);

void run(Queue& queue, const kernel::ColumnSum& k);
void run(Queue& queue, const kernel::Sum& k);
void run(Queue& queue, const kernel::Normalize& k);
void run(Queue& queue, const kernel::SumNormalize& k);
void run(Queue& queue, const kernel::NormalizeBackward& k);
void run(Queue& queue, const kernel::SumNormalizeBackward& k);

void run(Queue& queue, const kernel::Activate& k);
void run(Queue& queue, const kernel::ActivateBackward& k);
void run(Queue& queue, const kernel::Multiply& k);
void run(Queue& queue, const kernel::RowSoftmax& k);
void run(Queue& queue, const kernel::RowSoftmaxBackward& k);

void run(Queue& queue, const kernel::TabulateAngles& k);
void run(Queue& queue, const kernel::Rotate& k);
void run(Queue& queue, const kernel::NormalizeRotate& k);
void run(Queue& queue, const kernel::NormalizeRotateBackward& k);

void run(Queue& queue, const kernel::LossStatistics& k);
void run(Queue& queue, const kernel::ExponentialSums& k);
void run(Queue& queue, const kernel::Loss& k);
void run(Queue& queue, const kernel::Divergence& k);
void run(Queue& queue, const kernel::WeightedSum& k);

void run(Queue& queue, const kernel::SquareSum& k);
void run(Queue& queue, const kernel::AdamW& k);
void run(Queue& queue, const kernel::NesterovMomentum& k);
void run(Queue& queue, const kernel::DivideByNorm& k);
void run(Queue& queue, const kernel::Descend& k);

void run(Queue& queue, const kernel::ChooseExperts& k);
void run(Queue& queue, const kernel::ChooseExpertsBackward& k);
void run(Queue& queue, const kernel::CompareLoads& k);
void run(Queue& queue, const kernel::RouteTokens& k);
void run(Queue& queue, const kernel::GatherRouted& k);
void run(Queue& queue, const kernel::CombineRouted& k);
void run(Queue& queue, const kernel::GroupedMatmul& k);
void run(Queue& queue, const kernel::ActivateRouted& k);
void run(Queue& queue, const kernel::ActivateRoutedBackward& k);

void run(Queue& queue, const kernel::Convolve& k);
void run(Queue& queue, const kernel::ConvolveBackward& k);
void run(Queue& queue, const kernel::DeltaRule& k);
void run(Queue& queue, const kernel::DeltaRuleBackward& k);

void run(Queue& queue, const kernel::Quantize& k);
void run(Queue& queue, const kernel::QuantizeRouted& k);
void run(Queue& queue, const kernel::ActivateQuantize& k);
void run(Queue& queue, const kernel::ActivateBackwardQuantize& k);
// Multiplies the values by their scales, into bf16.
void widen_fp8(Queue& queue, const kernel::Fp8Matrix& x, const Tensor& wide);

void widen_nf4(Queue& queue, const kernel::Copy& k);
// For a transposed b in nf4, and no grid. With a `routing`, b has the experts' weights.
void multiply_few_rows(Queue& queue, const kernel::Matmul& k, const kernel::Routing* routing);

void run(Queue& queue, const kernel::AddLeaves& k);
void run(Queue& queue, const kernel::RoundSums& k);
void run(Queue& queue, const kernel::RoundTotals& k);

// The sums of kernels that have a grid, or int64 operands.
void sum_on_grid(Queue& queue, const kernel::Copy& k);
void sum_on_grid(Queue& queue, const kernel::ColumnSum& k);
void sum_on_grid(Queue& queue, const kernel::EmbedBackward& k);
void sum_on_grid(Queue& queue, const kernel::SquareSum& k);
// Only its parameters' gradients.
void sum_on_grid(Queue& queue, const kernel::NormalizeBackward& k);

void run(Queue& queue, const kernel::Softmax& k);
void run(Queue& queue, const kernel::SoftmaxBackward& k);
void run(Queue& queue, const kernel::SinkBackward& k);
void run(Queue& queue, const kernel::BuildMask& k);
void run(Queue& queue, const kernel::DrawDropout& k);

// On tensor cores where the operands are aligned bf16, and in plain fp32 arithmetic otherwise.
void run(Queue& queue, const kernel::FlashAttention& k);
void run(Queue& queue, const kernel::FlashAttentionBackward& k);

// Attention of a few queries to a cache, with the keys spread over the whole chip.
bool can_decode(const kernel::FlashAttention& k);
void decode(Queue& queue, const kernel::FlashAttention& k);

// The forward kernels ignore sinks. This follows any of them: a sink joins the log-sum-exp, and the
// output shrinks to the keys' share of it. The backward kernels need no more than those two.
void add_sinks(Queue& queue, const kernel::FlashAttention& k);

// For the exact mode, and for the calls that cuBLASLt declines. It has no activation. The order of
// an element's sum depends on the depth and the leaves alone. `grid` and `leaves` are a Matmul's.
void multiply(Queue& queue, const GemmCall& call, const SumGrid& grid = {},
              const Leaves& leaves = {});

// cuDNN's dropout state in device memory: an int64 seed at byte 0, and an int64 offset at byte 16.
void* library_seed(Queue& queue, const kernel::SoftmaxOptions& softmax_options);

void run(Queue& queue, const kernel::DrawWeights& k);
void run(Queue& queue, const kernel::Sample& k);

// x += value * I, for each of the square matrices that lie one below the other.
void add_to_diagonals(Queue& queue, const Tensor& x, float value);

}  // namespace plait::cuda::own
