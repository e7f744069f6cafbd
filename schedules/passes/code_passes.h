#pragma once

// The passes over one rank's kernels for a stage, in the order in which they run.

#include "core/graph/emitter.h"

namespace plait {

// Has `recompute` make the outputs of norms and activations again. That takes little time, and
// their inputs are kept for their own backward kernels anyway.
void mark_cheap_steps_repeatable(StageCode& code);

// Makes the backward pass rebuild what checkpointed and repeatable steps computed, each value just
// before its first use, so that the forward pass need not keep it. What it never reads is not
// rebuilt. Dropout draws the same masks again, because they are functions of their coordinates.
void recompute(StageCode& code);

// Quantizes the operands of the products that `multiplies_in_fp8`, forward and backward. With
// `keeps_weights`, a batch's first micro-batch quantizes the weights for all.
void multiply_in_fp8(StageCode& code, const Graph& graph, bool keeps_weights);

// Gives the kernels that need it a copy of their nf4 weight in the run's precision. Each pass makes
// its own, just before.
void widen_nf4(StageCode& code, const BatchSpec& spec);

// Merges neighbouring kernels into one pass over memory: a product with its bias and activation,
// a bias with the dropout, residual and norm that follow it, and their backward passes likewise.
// Without `shares_roundings`, only those that leave every rounding where it is.
void fuse(StageCode& code, bool shares_roundings);

// Moves what the previous stage is not waiting for from `backward` to `weight_backward`.
void split_backward(StageCode& code);

// Makes a decoding pass a prefill: only the steps that the KV caches depend on stay.
void keep_cache_writes(StageCode& code);

// Splits each transfer into its start and its finish, and moves the start up as far as its operands
// allow. With `defers`, the products for weights' gradients wait for a transfer that they can hide.
// Transfers keep their order, so ranks still agree on it.
void overlap_transfers(StageCode& code, bool defers);

// Decides where in its temporaries a stage's code keeps each matrix:
//  - A rotation overwrites an input that nothing else reads.
//  - Slices and joins become views, and their copies go, unless attention would lose aligned rows.
//  - The rows of a product's operands are padded, so that each starts on 16 bytes or more. A GPU's
//    tensor cores are several times slower on other rows.
// What crosses to another rank stays as it is, since transfers need contiguous tensors.
//
// This must be the last pass. The others take a buffer for one value, which nothing overwrites.
void lay_out(StageCode& code);

}  // namespace plait
