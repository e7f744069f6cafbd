#include <algorithm>
#include <optional>
#include <span>

#include "core/ops/heads.h"
#include "core/ops/norm.h"
#include "core/ops/rewrites.h"
#include "core/ops/rotary.h"

namespace plait {
namespace {

// Inputs: a QkvProjection's output, the parameters of the queries' norm, and those of the keys'.
class QkNormRotaryOp : public Op {
 public:
  QkNormRotaryOp(NormOp queries, NormOp keys, RotaryOp rotary)
      : queries_(std::move(queries)), keys_(std::move(keys)), rotary_(std::move(rotary)) {}

  std::string_view name() const override { return "qk_norm_rotary"; }
  Signature place(const std::vector<Placement>& given) const override {
    return {given, {given[0]}};
  }

  Backward emit(Emitter& emitter) const override {
    const Heads& heads = rotary_.heads();
    const Extents own = local_qkv(emitter, heads);
    const Range q = own[0], k = own[1];
    const int q_weight = 1;
    const int k_weight = queries_.has_bias() ? 3 : 2;

    kernel::NormalizeRotate forward;
    const auto normalize_first = [&](kernel::Rotate rotate) {
      const Tensor x = std::exchange(rotate.x, rotate.out);
      return forward = {
                 queries_.forward(emitter, q_weight, x.slice_columns(q), rotate.x.slice_columns(q)),
                 keys_.forward(emitter, k_weight, x.slice_columns(k), rotate.x.slice_columns(k)),
                 rotate};
    };
    emitter.set_output(rotary_.turn(emitter, emitter.input(0), /*inverse=*/false, normalize_first));

    return [=, this](Emitter& emitter, Tensor dy) {
      const auto normalize_last = [&](const kernel::Rotate& rotate) {
        const Tensor dq = rotate.out.slice_columns(q);
        const Tensor dk = rotate.out.slice_columns(k);
        return kernel::NormalizeRotateBackward{
            rotate, queries_.backward(emitter, q_weight, heads.queries, forward.queries, dq, dq),
            keys_.backward(emitter, k_weight, heads.key_values, forward.keys, dk, dk)};
      };
      emitter.add_gradient(0, rotary_.turn(emitter, dy, /*inverse=*/true, normalize_last));
    };
  }

 private:
  NormOp queries_;
  NormOp keys_;
  RotaryOp rotary_;
};

// A split, two norms, a join and the rotary embedding.
constexpr std::size_t fused_nodes = 5;

// The one node that does the work of these, if they are a QkNorm and its rotation. `uses` is by
// value.
std::optional<Node> fused(const Graph& graph, std::span<const Node, fused_nodes> nodes,
                          const std::vector<int>& uses) {
  const Node &split = nodes[0], &of_queries = nodes[1], &of_keys = nodes[2], &join = nodes[3];
  const auto* queries = dynamic_cast<const NormOp*>(of_queries.op.get());
  const auto* keys = dynamic_cast<const NormOp*>(of_keys.op.get());
  const auto* rotary = dynamic_cast<const RotaryOp*>(nodes[4].op.get());
  if (split.op->name() != "split" || split.outputs.size() != 3 || queries == nullptr ||
      keys == nullptr || join.op->name() != "concat" || rotary == nullptr) {
    return std::nullopt;
  }
  const auto normalizes = [&](const Node& node, const NormOp& op, int part, Index heads) {
    const Index size = rotary->heads().size;
    return node.inputs[0] == split.outputs[part] && op.norm().head_size == size &&
           op.norm().weight && graph.values[node.inputs[0]].type.features == heads * size;
  };
  const bool connected =
      normalizes(of_queries, *queries, 0, rotary->heads().queries) &&
      normalizes(of_keys, *keys, 1, rotary->heads().key_values) &&
      join.inputs == std::vector{of_queries.outputs[0], of_keys.outputs[0], split.outputs[2]} &&
      nodes[4].inputs == join.outputs;
  const auto can_join_last = [&, &last = nodes[4]](const Node& node) {
    return node.stage == last.stage && node.checkpoint == last.checkpoint &&
           std::ranges::all_of(node.outputs, [&](ValueId id) { return uses[id] == 1; });
  };
  if (!connected || !std::ranges::all_of(nodes.first(4), can_join_last)) return std::nullopt;

  Node node = split;
  node.op = std::make_shared<QkNormRotaryOp>(*queries, *keys, *rotary);
  for (const Node* norm : {&of_queries, &of_keys}) {
    node.inputs.insert(node.inputs.end(), norm->inputs.begin() + 1, norm->inputs.end());
  }
  node.outputs = nodes[4].outputs;
  return node;
}

}  // namespace

Value QkNorm::operator()(const Scope& scope, Value qkv) const {
  require_qkv(qkv, heads);
  Tracer::of(qkv).require(heads.key_values > 0, "it has no keys. Use a Norm with a head_size");
  const Extents runs = split_by_heads(heads, 1)[0];
  const std::vector<Value> parts = split(qkv, {runs[0].size(), runs[1].size(), runs[2].size()});
  Norm each_head = norm;
  each_head.head_size = heads.size;
  return concat({scope.call("queries", each_head, parts[0]),
                 scope.call("keys", each_head, parts[1]), parts[2]});
}

void fuse_qk_norms(Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  ++uses[graph.logits];
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.nodes.push_back(std::move(node));
    if (graph.nodes.size() < fused_nodes) continue;
    if (auto one = fused(graph, std::span(graph.nodes).last<fused_nodes>(), uses)) {
      graph.nodes.resize(graph.nodes.size() - fused_nodes);
      graph.nodes.push_back(std::move(*one));
    }
  }
}

}  // namespace plait
