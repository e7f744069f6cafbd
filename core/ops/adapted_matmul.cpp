#include "core/ops/adapted_matmul.h"

#include <map>
#include <utility>

#include "core/ops/dropout.h"
#include "core/ops/linear.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// The runs of each rank that lie within `features`, counted from its start.
std::vector<Extents> within(const std::vector<Extents>& by_rank, Range features) {
  std::vector<Extents> parts(by_rank.size());
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const Range run : by_rank[rank]) {
      const Range common = intersect(run, features);
      if (!common.empty()) parts[rank].push_back(common.shifted(-features.begin));
    }
  }
  return parts;
}

// x Wᵀ, plus each adapter's path. Inputs: x, the weight, and then each adapter's A and B.
//
// An adapter needs no collective of its own. Where the weight's outputs are split, so are B's, and
// each rank applies all of A. Where its inputs are, so are A's, and B turns the partial sum that A
// gives into a term of the Linear's own. The exact mode does reduce the low-rank values first.
class AdaptedMatmulOp : public Op {
 public:
  AdaptedMatmulOp(std::shared_ptr<const Op> base, Index inputs, const Lora& lora,
                  std::vector<Adapter> adapters)
      : base_(std::move(base)),
        inputs_(inputs),
        rank_(lora.rank),
        scale_(lora.scale),
        dropout_(lora.dropout),
        adapters_(std::move(adapters)) {}

  std::string_view name() const override { return "adapted_matmul"; }

  // The graph counts two passes for a frozen weight, and an adapter makes three.
  double flops_per_token(Index sequence) const override {
    double flops = base_->flops_per_token(sequence);
    for (const Adapter& adapter : adapters_)
      flops += 3.0 * rank_ * (inputs_ + adapter.features.size());
    return flops;
  }

  Signature place(const std::vector<Placement>& given) const override {
    Signature signature = base_->place({given[0], given[1]});
    const Placement& weight = given[1];
    for (const Adapter& adapter : adapters_) {
      signature.inputs.push_back(weight.is(Placement::Kind::columns) ? weight
                                                                     : Placement::replicated());
      signature.inputs.push_back(weight.is(Placement::Kind::rows)
                                     ? Placement::rows(within(weight.extents, adapter.features))
                                     : Placement::replicated());
    }
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Tensor weight = emitter.input(1);
    const FeatureSum sum(emitter, 1, FeatureSum::Over::inputs, std::ssize(adapters_));
    const Tensor y = sum.new_sums(x.rows, weight.rows);
    sum.run({.a = x, .b = weight, .transpose_b = true, .out = y});
    std::vector<Tensor> hidden;  // By adapter: scale * A dropout(x).
    for (int index = 0; index < std::ssize(adapters_); ++index) {
      const Tensor product = sum.new_sums(x.rows, rank_);
      sum.run({.a = dropped(emitter, index, x),
               .b = emitter.input(a_input(index)),
               .transpose_b = true,
               .out = product});
      hidden.push_back(scaled(emitter, sum.term(product)));
      kernel::Matmul widening{
          .a = hidden.back(), .b = emitter.input(b_input(index)), .transpose_b = true};
      const Tensor own = y.slice_columns(local_columns(emitter, index));
      widening.accumulate = !sum.is_on_grid();
      widening.out = sum.is_on_grid() ? emitter.temporary(own.rows, own.columns) : own;
      emitter.run(widening);
      if (sum.is_on_grid()) sum.add_whole(widening.out, own);
    }
    emitter.set_output(sum.result(y));

    return [=, this](Emitter& emitter, Tensor dy) {
      const FeatureSum sum(emitter, 1, FeatureSum::Over::outputs, std::ssize(adapters_));
      Tensor dx;
      if (emitter.needs_gradient(0)) {
        dx = sum.new_sums(x.rows, x.columns);
        sum.run({.a = dy, .b = emitter.input(1), .out = dx});
      }
      for (int index = 0; index < std::ssize(adapters_); ++index) {
        emit_adapter_backward(emitter, sum, index, hidden[index],
                              dy.slice_columns(local_columns(emitter, index)), dx);
      }
      if (dx) emitter.add_gradient(0, sum.result(dx));
    };
  }

 private:
  static int a_input(int index) { return 2 + 2 * index; }
  static int b_input(int index) { return 3 + 2 * index; }

  // Of this rank's output.
  Range local_columns(Emitter& emitter, int index) const {
    const Range features = adapters_[index].features;
    const Placement& weight = emitter.input_placement(1);
    if (!weight.is(Placement::Kind::rows)) return features;
    const auto held_below = [&](Index end) {
      return total_size(within(weight.extents, {0, end})[emitter.rank()]);
    };
    return {held_below(features.begin), held_below(features.end)};
  }

  // residual + dropout(x), with the adapter's own mask.
  Tensor dropped(Emitter& emitter, int index, const Tensor& x, const Tensor& residual = {}) const {
    const kernel::DropoutMask mask = emitter.mask(adapters_[index].name, dropout_);
    if (mask.probability == 0) return x;
    return emit_dropout(emitter, mask, emitter.info(0), /*local_coordinates=*/false, x, residual);
  }

  Tensor scaled(Emitter& emitter, const Tensor& x) const {
    if (scale_ == 1) return x;
    const Tensor out = emitter.like(x);
    emitter.run(kernel::Multiply{.x = x, .factor = scale_, .out = out});
    return out;
  }

  // Adds to `dx`, unless that is left out.
  void emit_adapter_backward(Emitter& emitter, const FeatureSum& sum, int index,
                             const Tensor& hidden, const Tensor& dy, Tensor& dx) const {
    const Index first_token = emitter.token_rows(emitter.info(0)).begin;
    if (emitter.needs_gradient(b_input(index))) {
      emitter.run(weight_gradient(emitter, b_input(index), dy, hidden, first_token));
    }
    const bool trains_a = emitter.needs_gradient(a_input(index));
    if (!trains_a && !dx) return;

    const Tensor d_hidden = sum.new_sums(hidden.rows, hidden.columns);
    sum.run({.a = dy, .b = emitter.input(b_input(index)), .out = d_hidden},
            adapters_[index].features);
    const Tensor d_product = scaled(emitter, sum.term(d_hidden));
    // The dropped input is drawn again, since keeping it would cost a copy of x for each adapter.
    if (trains_a) {
      emitter.run(weight_gradient(emitter, a_input(index), d_product,
                                  dropped(emitter, index, emitter.input(0)), first_token));
    }
    if (!dx) return;
    const Tensor a = emitter.input(a_input(index));
    if (dropout_ == 0 && !sum.is_on_grid()) {
      emitter.run(kernel::Matmul{.a = d_product, .b = a, .out = dx, .accumulate = true});
      return;
    }
    const Tensor d_dropped = emitter.temporary(dx.rows, dx.columns);
    emitter.run(kernel::Matmul{.a = d_product, .b = a, .out = d_dropped});
    if (sum.is_on_grid()) {
      sum.add_whole(dropped(emitter, index, d_dropped), dx);
    } else {
      dx = dropped(emitter, index, d_dropped, dx);
    }
  }

  std::shared_ptr<const Op> base_;
  Index inputs_;
  int rank_;
  float scale_;
  float dropout_;
  std::vector<Adapter> adapters_;
};

bool is_matmul(const Node& node) { return dynamic_cast<const MatmulOp*>(node.op.get()) != nullptr; }

ValueId declare(Graph& graph, Parameter parameter) {
  const ValueId id =
      graph.add({.source = ValueInfo::Source::parameter,
                 .index = static_cast<int>(graph.parameters.size()),
                 .type = {.features = parameter.columns, .rows = RowSpace::parameter},
                 .placed_by_use = true});
  graph.parameters.push_back(std::move(parameter));
  return id;
}

}  // namespace

std::vector<std::string> adaptable_weights(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!is_matmul(node) || uses[node.inputs[1]] > 1) continue;
    names.push_back(graph.parameters[graph.values[node.inputs[1]].index].name);
  }
  return names;
}

void attach_adapters(Graph& graph, const Lora& lora) {
  if (lora.adapters.empty()) return;
  for (Parameter& parameter : graph.parameters) parameter.frozen = parameter.in_base = true;
  if (lora.dropout > 0) graph.declare(input::dropout_origin);

  std::map<std::string, std::vector<Adapter>> by_weight;
  for (const Adapter& adapter : lora.adapters) by_weight[adapter.weight].push_back(adapter);
  for (Node& node : graph.nodes) {
    if (!is_matmul(node)) continue;
    const Parameter weight = graph.parameters[graph.values[node.inputs[1]].index];
    const auto own = by_weight.find(weight.name);
    if (own == by_weight.end()) continue;
    for (const Adapter& adapter : own->second) {
      node.inputs.push_back(declare(graph, a_of(adapter, weight, lora.rank)));
      node.inputs.push_back(declare(graph, b_of(adapter, weight, lora.rank)));
    }
    node.op = std::make_shared<AdaptedMatmulOp>(node.op, weight.columns, lora, own->second);
  }
}

}  // namespace plait
