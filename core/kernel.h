#pragma once

// The whole of what a device computes. Each kernel is a plain description of one launch, declared
// in a header of core/kernels/. core/kernels/group.h has the rules that they share.

#include <functional>
#include <string_view>

#include "core/kernels/activations.h"
#include "core/kernels/attention.h"
#include "core/kernels/draws.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/embeddings.h"
#include "core/kernels/exact.h"
#include "core/kernels/experts.h"
#include "core/kernels/fp8.h"
#include "core/kernels/loss.h"
#include "core/kernels/matmul.h"
#include "core/kernels/moves.h"
#include "core/kernels/norms.h"
#include "core/kernels/optimizer.h"
#include "core/kernels/recurrent.h"

namespace plait {

using Kernel =
    decltype(kernel::MoveKernels{} + kernel::MatmulKernels{} + kernel::ElementwiseKernels{} +
             kernel::NormKernels{} + kernel::ActivationKernels{} + kernel::EmbeddingKernels{} +
             kernel::AttentionKernels{} + kernel::LossKernels{} + kernel::OptimizerKernels{} +
             kernel::ExactKernels{} + kernel::ExpertKernels{} + kernel::DrawKernels{} +
             kernel::Fp8Kernels{} + kernel::RecurrentKernels{})::Variant;

// `update` both reads and writes.
enum class Access { read, write, update };

// Calls `visit` on each operand that is not null.
void for_each_tensor(Kernel& kernel, const std::function<void(Tensor&, Access)>& visit);
void for_each_tensor(const Kernel& kernel, const std::function<void(const Tensor&, Access)>& visit);

// Makes the kernel overwrite all that it would `accumulate` into.
void stop_accumulating(Kernel& kernel);

// Gives each of the kernel's grids its `out_of_range`.
void report_range_to(Kernel& kernel, const Tensor& out_of_range);

// Cuts the kernel down to the first `count` of its tokens. It must have a `keep_tokens`.
void keep_tokens(Kernel& kernel, Index count);

std::string_view name_of(const Kernel& kernel);

// The Matmul that the kernel is, or has as a part. Null if there is none.
const kernel::Matmul* matmul_in(const Kernel& kernel);

// Null unless the kernel works on routed rows.
const kernel::Routing* routing_in(const Kernel& kernel);

// The floating-point operations in the kernel's matrix products, less those that it skips.
double executed_flops(const Kernel& kernel);

}  // namespace plait
