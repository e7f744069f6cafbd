#pragma once

// cuDNN's deterministic backward pass stores the gradient of every score, 2 bytes for each pair of
// a query and a key. Where that is too much workspace, it is called on one slice after another.

#include <string>
#include <vector>

#include "kernels/cuda/calls/attention_library.h"

namespace plait::cuda {

// Whole samples, some heads of one sample, or some queries of one head. Its softmax statistics are
// therefore contiguous.
struct AttentionSlice {
  Range samples;
  Range heads;  // Of the queries. Whole groups, or part of one.
  Range queries;
};

struct AttentionPlan {
  std::vector<AttentionSlice> slices;  // Those of one key-value head are adjacent.
  Index workspace_bytes = 0;           // The most that one needs.
  std::string refusal;                 // Why the library is not used. Empty if it is.
};

// The workspace that attention may have, out of a rank's share of the GPU's memory.
constexpr Index workspace_cap(Index memory_bytes) { return memory_bytes / 32; }

// The largest slices that fit. With dropout, a forward pass and its backward pass get the same
// ones, because a mask depends on the slice. Nothing is compiled.
AttentionPlan plan_attention(AttentionLibrary& library, const AttentionGraph& whole,
                             Index most_workspace);
// The same, with every slice compiled.
AttentionPlan build_attention(AttentionLibrary& library, const AttentionGraph& whole,
                              Index most_workspace);

// The keys that the slice's queries see, rounded out to whole tiles.
Range keys_of(const AttentionGraph& whole, const AttentionSlice& slice);
// Whether other slices add to the gradients of its keys and values too. Its graph then writes its
// terms to a dense [keys, 2 x head size] matrix, with the keys' on the left.
bool shares_key_gradients(const AttentionGraph& whole, const AttentionSlice& slice);
AttentionGraph graph_of(const AttentionGraph& whole, const AttentionSlice& slice);
// Its tensors start at the slice's corner of the whole ones.
AttentionCall call_of(const AttentionCall& whole, const AttentionSlice& slice);

// Why this version of cuDNN must not be used at all. Empty if there is no reason.
std::string known_fault(int version);

}  // namespace plait::cuda
