#include "kernels/cuda/calls/attention_call.h"

#include "kernels/cuda/calls/gemm_call.h"

namespace plait::cuda {
namespace {

bool all_aligned(std::initializer_list<Tensor> tensors) {
  return std::ranges::all_of(tensors, has_aligned_rows);
}

// cuDNN gives query head h the key-value head h / (heads / key-value heads).
bool has_equal_groups(const kernel::HeadLayout& layout) {
  const int group = layout.heads / layout.key_value_heads();
  for (int head = 0; head < layout.heads; ++head) {
    if (layout.key_value_head(head) != head / group) return false;
  }
  return true;
}

void add(AttentionCall& call, Role role, const Tensor& tensor, const kernel::HeadLayout& layout) {
  const Index tokens = tensor.rows / layout.samples, size = layout.head_size;
  call.graph.shapes[role] = {{layout.samples, tensor.columns / size, tokens, size},
                             {tokens * tensor.stride, size, tensor.stride, 1}};
  call.data[role] = tensor.data();
}

}  // namespace

bool suits_tensor_cores(const kernel::FlashAttention& k) {
  return k.q.type == DType::bf16 && k.layout.head_size % 8 == 0 && k.layout.value_size % 8 == 0 &&
         all_aligned({k.q, k.k, k.v, k.out});
}

bool suits_tensor_cores(const kernel::FlashAttentionBackward& k) {
  return suits_tensor_cores(k.forward) &&
         all_aligned({k.out_gradient, k.q_gradient, k.k_gradient, k.v_gradient});
}

bool has_one_size_and_no_cap(const kernel::FlashAttention& k) {
  return k.layout.value_size == k.layout.head_size && k.softmax_options.soft_cap == 0;
}

std::optional<AttentionCall> attention_call(const kernel::FlashAttention& k) {
  const kernel::HeadLayout& layout = k.layout;
  const kernel::SoftmaxOptions& options = k.softmax_options;
  // cuDNN's masks take no sample or head origin, so they would depend on the layout.
  const bool needs_our_mask = options.dropout.probability > 0 && !options.any_generator;
  if (needs_our_mask || options.visibility.positions || options.visibility.documents ||
      options.explicit_mask || !suits_tensor_cores(k) || layout.keys != layout.queries ||
      !has_one_size_and_no_cap(k) || !has_equal_groups(layout) || k.log_sum_exp.address % 16 != 0) {
    return std::nullopt;
  }
  AttentionCall call;
  call.graph.scale = options.scale;
  call.graph.window = options.visibility.window < layout.keys ? options.visibility.window : 0;
  call.graph.causal = options.visibility.causal;
  call.graph.dropout = options.dropout.probability;
  add(call, Role::q, k.q, layout);
  add(call, Role::k, k.k, layout);
  add(call, Role::v, k.v, layout);
  add(call, Role::out, k.out, layout);
  const Index heads = layout.heads, queries = layout.queries;
  call.graph.shapes[Role::statistics] = {{layout.samples, heads, queries, 1},
                                         {heads * queries, queries, 1, 1}};
  call.data[Role::statistics] = k.log_sum_exp.data();
  return call;
}

std::optional<AttentionCall> attention_call(const kernel::FlashAttentionBackward& k) {
  std::optional<AttentionCall> call = attention_call(k.forward);
  if (!call || k.by_query_head || !suits_tensor_cores(k)) return std::nullopt;
  add(*call, Role::out_gradient, k.out_gradient, k.forward.layout);
  add(*call, Role::q_gradient, k.q_gradient, k.forward.layout);
  add(*call, Role::k_gradient, k.k_gradient, k.forward.layout);
  add(*call, Role::v_gradient, k.v_gradient, k.forward.layout);
  return call;
}

std::string known_fault(const AttentionGraph& graph, int version) {
  // The frontend then uploads the lengths from a temporary, which a CUDA graph reads once freed.
  if (version <= 91500 && graph.backward() && graph.shapes.at(Role::k).sizes[2] % 128 != 0) {
    return "up to 9.15.0 it needs a sequence length that is a multiple of 128";
  }
  return {};
}

}  // namespace plait::cuda
