// Smaller KV caches, for attention whose keys and values are not all its own.

#include <algorithm>
#include <optional>

#include <fmt/format.h>

#include "core/ops/attention.h"
#include "core/ops/heads.h"
#include "core/ops/redistribute.h"
#include "core/ops/rewrites.h"
#include "core/ops/views.h"

namespace plait {
namespace {

// Decoding with multi-head latent attention (MLA). A head's key is [c W_kᵀ, s] and its value is
// c W_vᵀ, where the latent c and the rotary key s serve all heads. Only [c, s] is cached.
//
// An adapter widens both factors: c becomes [c, scale * c Aᵀ], and W becomes [W, B].
//
// Inputs: the queries, s, c, the weight W with each head's W_k above its W_v, and perhaps A and B.
class LatentAttentionOp : public Op {
 public:
  LatentAttentionOp(const Attention& attention, Index shared_size, float lora_scale)
      : attention_(attention),
        size_(attention.heads.size),
        own_size_(size_ - shared_size),
        value_size_(qkv_columns(attention.heads)[2].size),
        lora_scale_(lora_scale) {}

  std::string_view name() const override { return "latent_attention"; }
  const Attention* attention() const override { return &attention_; }
  Signature place(const std::vector<Placement>& given) const override {
    return {given, {given[0]}};
  }

  // Absorbing makes each score cost several times as much, so it suits one token and not a prompt.
  Backward emit(Emitter& emitter) const override {
    const Tensor cache = through_cache(emitter, emit_cached_row(emitter));
    const Range own = tensor_rank_heads(emitter, attention_.heads.queries);
    const bool absorbs = emitter.spec().sequence == 1 && attention_.options.causal_mask;
    emitter.set_output(absorbs ? emit_absorbed(emitter, own, cache)
                               : emit_expanded(emitter, own, cache));
    return nullptr;
  }

 private:
  enum Inputs { queries, shared_key, latent, weight, lora_a, lora_b };
  enum class Part { key, value };

  Tensor emit_cached_row(Emitter& emitter) const {
    std::vector parts = {emitter.input(latent)};
    if (const Tensor a = emitter.input(lora_a)) {
      const Tensor low_rank = emitter.temporary(parts[0].rows, a.rows);
      emitter.run(kernel::Matmul{.a = parts[0], .b = a, .transpose_b = true, .out = low_rank});
      parts.push_back(emitter.scaled(low_rank, lora_scale_));
    }
    parts.push_back(emitter.input(shared_key));
    return emit_join(emitter, parts);
  }

  // Calls visit(head, its rows of W or of B, the columns of the cache that those multiply), with
  // the heads counted from this rank's first.
  void for_each_factor(Emitter& emitter, Range own, Part part, const auto& visit) const {
    const Index each = own_size_ + value_size_;
    const Range rows = part == Part::key ? Range{0, own_size_} : Range{own_size_, each};
    const Index first = emitter.input_placement(weight).is(Placement::Kind::rows) ? 0 : own.begin;
    Range columns;
    for (const Tensor& factor : {emitter.input(weight), emitter.input(lora_b)}) {
      columns = {columns.end, columns.end + factor.columns};
      for (Index head = 0; factor && head < own.size(); ++head) {
        visit(head, factor.slice_rows(rows.shifted((first + head) * each)), columns);
      }
    }
  }

  // Each head's part, [rows, heads * width], from latents that lie `step` columns apart. A key's
  // last columns are left for s.
  Tensor emit_expansion(Emitter& emitter, Range own, Part part, const Tensor& latents,
                        Index step) const {
    const Index width = part == Part::key ? size_ : value_size_;
    const Tensor out = emitter.temporary(latents.rows, own.size() * width);
    for_each_factor(emitter, own, part, [&](Index head, const Tensor& factor, Range columns) {
      emitter.run(
          kernel::Matmul{.a = latents.slice_columns(columns.shifted(head * step)),
                         .b = factor,
                         .transpose_b = true,
                         .out = out.slice_columns(Range{0, factor.rows}.shifted(head * width)),
                         .accumulate = columns.begin > 0,
                         .may_round_first = true});
    });
    return out;
  }

  // Makes whole keys and values again, which last only as long as this node.
  Tensor emit_expanded(Emitter& emitter, Range own, const Tensor& cache) const {
    const Tensor k = emit_expansion(emitter, own, Part::key, cache, /*step=*/0);
    const Tensor shared = cache.slice_columns({latent_size(cache), cache.columns});
    for (Index head = 0; head < own.size(); ++head) {
      emitter.run(
          kernel::Copy{shared, k.slice_columns(Range{own_size_, size_}.shifted(head * size_))});
    }
    const Tensor v = emit_expansion(emitter, own, Part::value, cache, /*step=*/0);
    return emit_cached_attention(emitter, attention_, own, {emitter.input(queries), k, v});
  }

  // q · (c W_kᵀ) is (q W_k) · c, and W_v can follow the weighted sum. So all heads attend to the
  // cache as it is, as in multi-query attention.
  Tensor emit_absorbed(Emitter& emitter, Range own, const Tensor& cache) const {
    const Tensor q = emitter.input(queries);
    const Index width = cache.columns, rank = latent_size(cache);
    const Tensor absorbed = emitter.temporary(q.rows, own.size() * width);
    for_each_factor(emitter, own, Part::key, [&](Index head, const Tensor& factor, Range columns) {
      emitter.run(kernel::Matmul{.a = q.slice_columns(Range{0, own_size_}.shifted(head * size_)),
                                 .b = factor,
                                 .out = absorbed.slice_columns(columns.shifted(head * width))});
    });
    const Index heads = q.rows * own.size();
    emitter.run(kernel::Copy{q.reshaped(heads, size_).slice_columns({own_size_, size_}),
                             absorbed.reshaped(heads, width).slice_columns({rank, width})});

    Attention multi_query = attention_;
    multi_query.heads = {attention_.heads.queries, 1, static_cast<int>(width),
                         static_cast<int>(rank)};
    const Tensor latents = emit_cached_attention(emitter, multi_query, own,
                                                 {absorbed, cache, cache.slice_columns({0, rank})});
    return emit_expansion(emitter, own, Part::value, latents, /*step=*/rank);
  }

  Index latent_size(const Tensor& cache) const { return cache.columns - (size_ - own_size_); }

  Attention attention_;
  Index size_;      // Of a head's key.
  Index own_size_;  // The part of that which is not shared.
  Index value_size_;
  float lora_scale_;
};

// Follows values back to the nodes that compute them.
class Producers {
 public:
  explicit Producers(const Graph& graph) : nodes_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) nodes_[output] = &node;
    }
  }

  // The same value, before any change of its placement.
  ValueId source(ValueId id) const {
    const Node* node = nodes_[id];
    const bool moves = node != nullptr && dynamic_cast<const RedistributeOp*>(node->op.get());
    return moves ? source(node->inputs[0]) : id;
  }

  // Null unless an operation of this name computes it.
  const Node* of(ValueId id, std::string_view op) const {
    const Node* node = nodes_[source(id)];
    return node != nullptr && node->op->name() == op ? node : nullptr;
  }

 private:
  std::vector<const Node*> nodes_;  // By value.
};

// The queries, keys and values that an attention node's input is joined from, if it is.
std::optional<std::vector<ValueId>> joined_qkv(const Graph& graph, const Producers& producers,
                                               const Node& attention) {
  const Node* join = producers.of(attention.inputs[0], "concat");
  if (join == nullptr || join->outputs[0] != attention.inputs[0]) return std::nullopt;
  const auto features = [&](ValueId id) { return graph.values[id].type.features; };
  const Extents runs = split_by_heads(attention.op->attention()->heads, 1)[0];
  if (!std::ranges::equal(join->inputs, runs, {}, features, &Range::size)) return std::nullopt;
  return join->inputs;
}

// Gives the node a LatentAttentionOp, if its keys and values are made as that says.
void cache_latents(const Graph& graph, const Producers& producers, const std::vector<ValueId>& qkv,
                   float lora_scale, Node& node) {
  const Attention& attention = *node.op->attention();
  const Heads& heads = attention.heads;
  const Node* join = producers.of(qkv[1], "join_heads");
  const Node* split = producers.of(qkv[2], "split_heads");
  if (attention.sinks || heads.key_values != heads.queries || !join || !split) return;
  const Node* broadcast = producers.of(join->inputs.back(), "broadcast");
  const Node* product = producers.of(split->inputs[0], "matmul");
  if (!product) product = producers.of(split->inputs[0], "adapted_matmul");
  if (!broadcast || !product) return;

  const ValueId shared = broadcast->inputs[0];
  const Index shared_size = graph.values[shared].type.features;
  const Index own_size = heads.size - shared_size;
  const bool has_these_heads =
      join->op->formula() == fmt::format("join_heads [{}, {}]", own_size, shared_size) &&
      split->outputs == std::vector{producers.source(join->inputs[0]), producers.source(qkv[2])} &&
      split->op->formula() ==
          fmt::format("split_heads [{}, {}]", own_size, qkv_columns(heads)[2].size);
  const auto rows = [&](int input) { return graph.parameter_of(product->inputs[input]).rows; };
  const bool adapts_all_or_none =
      product->inputs.size() == 2 || (product->inputs.size() == 4 && rows(3) == rows(1));
  const auto is_whole = [&](ValueId id) {
    return graph.values[id].placement[tensor_axis].is(Placement::Kind::replicated);
  };
  const bool has_weights_of_own_heads =
      is_whole(product->outputs[0]) ||
      (product->outputs[0] == split->inputs[0] && !is_whole(qkv[0]));
  if (!has_these_heads || !adapts_all_or_none || !has_weights_of_own_heads || !is_whole(shared) ||
      !is_whole(product->inputs[0])) {
    return;
  }
  node.op = std::make_shared<LatentAttentionOp>(attention, shared_size, lora_scale);
  node.inputs = {qkv[0], shared};
  node.inputs.insert(node.inputs.end(), product->inputs.begin(), product->inputs.end());
}

}  // namespace

void shrink_kv_caches(Graph& placed, const Lora& lora) {
  const Producers producers(placed);
  for (Node& node : placed.nodes) {
    if (node.op->attention() == nullptr) continue;
    const auto qkv = joined_qkv(placed, producers, node);
    if (!qkv) continue;
    // Named by what it holds, so that nodes with the same keys and values have the same cache.
    const Attention attention = *node.op->attention();
    const std::string cache = fmt::format(
        "{} {} {} {} {}", producers.source((*qkv)[1]), producers.source((*qkv)[2]),
        attention.heads.queries, attention.heads.key_values,
        placed.values[node.inputs[0]].placement[tensor_axis].is(Placement::Kind::columns));
    node.op = attention_op(cache, attention);
    cache_latents(placed, producers, *qkv, lora.scale, node);
  }
}

}  // namespace plait
