#pragma once

// From flash attention to cuDNN's scaled dot-product attention.

#include <array>
#include <compare>
#include <map>
#include <optional>
#include <string>

#include "core/kernel.h"

namespace plait::cuda {

// The tensors of cuDNN's graphs. The values serve as their unique ids.
enum class Role : std::int64_t {
  q = 1,
  k,
  v,
  out,
  statistics,
  out_gradient,
  q_gradient,
  k_gradient,
  v_gradient,
  seed,
  offset
};

// By sample, head, token and feature. Strides are in elements.
struct AttentionShape {
  std::array<Index, 4> sizes;
  std::array<Index, 4> strides;

  auto operator<=>(const AttentionShape&) const = default;
};

// All that a graph is built from. It is also the key under which graphs and plans are cached.
// Attention is in bf16, with fp32 statistics.
struct AttentionGraph {
  std::map<Role, AttentionShape> shapes;
  float scale = 1;
  int window = 0;  // 0: none.
  float dropout = 0;
  bool causal = true;

  bool backward() const { return shapes.contains(Role::out_gradient); }
  auto operator<=>(const AttentionGraph&) const = default;
};

struct AttentionCall {
  AttentionGraph graph;
  std::map<Role, void*> data;  // With dropout, the caller adds the seed and the offset.
};

// None where cuDNN cannot give the kernel's result, whatever the chip.
std::optional<AttentionCall> attention_call(const kernel::FlashAttention& k);
std::optional<AttentionCall> attention_call(const kernel::FlashAttentionBackward& k);

// Why this cuDNN must not be given a graph that it would accept. Empty if there is no reason.
// Versions are as cudnnGetVersion gives them: 91500 is 9.15.0.
std::string known_fault(const AttentionGraph& graph, int version);

// Whether the operands are bf16, and each head's rows are made of aligned 16-byte pieces.
bool suits_tensor_cores(const kernel::FlashAttention& k);
bool suits_tensor_cores(const kernel::FlashAttentionBackward& k);
// cuDNN and the Hopper kernels take only such attention.
bool has_one_size_and_no_cap(const kernel::FlashAttention& k);

}  // namespace plait::cuda
