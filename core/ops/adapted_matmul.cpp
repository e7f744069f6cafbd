#include <map>
#include <ranges>
#include <utility>

#include "core/ops/adapter_pass.h"
#include "core/ops/linear.h"
#include "core/ops/rewrites.h"

namespace plait {
namespace {

// x Wᵀ, plus each adapter's path. Inputs: x, the weight, and then each adapter's A and B.
//
// An adapter needs no collective of its own. Where the weight's outputs are split, so are B's, and
// each rank applies all of A. Where its inputs are, so are A's, and B turns the partial sum that A
// gives into a term of the Linear's own. The exact mode does reduce the low-rank values first.
class AdaptedMatmulOp : public Op {
 public:
  // `lora` has only this weight's adapters.
  AdaptedMatmulOp(std::shared_ptr<const Op> base, Index inputs, Lora lora)
      : base_(std::move(base)), inputs_(inputs), lora_(std::move(lora)) {}

  std::string_view name() const override { return "adapted_matmul"; }
  bool runs_in_chunks() const override { return true; }
  bool draws_masks() const override { return lora_.dropout > 0; }

  // The graph counts two passes for a frozen weight, and an adapter makes three.
  double flops_per_token(Index sequence) const override {
    double flops = base_->flops_per_token(sequence);
    for (const Adapter& adapter : lora_.adapters)
      flops += 3.0 * lora_.rank * (inputs_ + adapter.features.size());
    return flops;
  }

  Signature place(const std::vector<Placement>& given) const override {
    Signature signature = base_->place({given[0], given[1]});
    const Placement& weight = given[1];
    for (const Adapter& adapter : lora_.adapters) {
      signature.inputs.push_back(weight.is(Placement::Kind::columns) ? weight
                                                                     : Placement::replicated());
      signature.inputs.push_back(weight.is(Placement::Kind::rows)
                                     ? Placement::rows(within(weight.extents, adapter.features))
                                     : Placement::replicated());
    }
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    AdapterPass pass(emitter, lora_);
    emitter.set_output(pass.forward());
    return [pass](Emitter& /*the same*/, Tensor dy) { pass.backward(dy); };
  }

 private:
  std::shared_ptr<const Op> base_;
  Index inputs_;
  Lora lora_;
};

bool is_matmul(const Node& node) { return dynamic_cast<const MatmulOp*>(node.op.get()) != nullptr; }

}  // namespace

std::vector<std::string> adaptable_weights(const Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  // An objective that applies the head again gets its adapter too.
  for (const Node& node : graph.nodes) {
    if (node.in_objective && is_matmul(node)) --uses[node.inputs[1]];
  }
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!is_matmul(node) || node.in_objective || uses[node.inputs[1]] > 1) continue;
    names.push_back(graph.parameter_of(node.inputs[1]).name);
  }
  return names;
}

void attach_adapters(Graph& graph, const Lora& lora) {
  if (lora.adapters.empty()) return;
  for (Parameter& parameter : graph.parameters) {
    if (!is_objective_parameter(parameter.name))
      parameter.storage = {.update = Storage::Update::none, .is_saved = false};
  }
  if (lora.dropout > 0) graph.declare(input::dropout_origin);

  std::map<std::string, std::vector<Adapter>> by_weight;
  for (const Adapter& adapter : lora.adapters) by_weight[adapter.weight].push_back(adapter);
  std::map<std::string, std::vector<ValueId>> declared;  // Each weight's A and B matrices.
  for (Node& node : graph.nodes) {
    if (!is_matmul(node)) continue;
    const Parameter weight = graph.parameter_of(node.inputs[1]);
    const auto own = by_weight.find(weight.name);
    if (own == by_weight.end()) continue;
    std::vector<ValueId>& matrices = declared[weight.name];
    for (const Adapter& adapter : own->second | std::views::drop(matrices.size() / 2)) {
      matrices.push_back(
          graph.add_parameter(a_of(adapter, weight, lora.rank), /*placed_by_use=*/true));
      matrices.push_back(
          graph.add_parameter(b_of(adapter, weight, lora.rank), /*placed_by_use=*/true));
    }
    node.inputs.insert(node.inputs.end(), matrices.begin(), matrices.end());
    node.op = std::make_shared<AdaptedMatmulOp>(
        node.op, weight.columns, Lora{lora.rank, lora.scale, lora.dropout, own->second});
  }
}

}  // namespace plait
