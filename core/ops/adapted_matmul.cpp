#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "core/ops/dropout.h"
#include "core/ops/linear.h"
#include "core/ops/rewrites.h"
#include "core/ops/sums.h"
#include "core/ops/views.h"

namespace plait {
namespace {

// One rank's kernels for a Linear and its adapters, forward and backward. The node's inputs are x,
// the weight, and then each adapter's A and B.
//
// The adapters' low-rank values lie side by side, h = scale * x [A₁; A₂; ...]ᵀ, so that one product
// reads x for all. A GEMM whose inner dimension is only the rank takes as long as a copy of its
// output, so h Bᵀ is not added to x Wᵀ in a pass of its own:
//  - Where a copy of the weight costs less than such a pass, the two are one product along the
//    depth, [x, h] [W, B]ᵀ. For x's gradient that is [dy, dh] [W; A].
//  - Elsewhere the low-rank product starts the output, and the large one adds to it, which hides
//    the reading behind its arithmetic.
// The exact mode's sums on a grid, and the masks of dropout, need each adapter's term on its own.
// So does fp8, in which only the base is multiplied.
class AdapterPass {
 public:
  // `lora` has only this weight's adapters.
  AdapterPass(Emitter& emitter, const Lora& lora)
      : emitter_(emitter),
        lora_(lora),
        x_(emitter.input(0)),
        weight_(emitter.input(1)),
        drops_(lora.dropout > 0 && emitter.spec().is(Mode::training)) {}

  Tensor forward() {
    const FeatureSum sum(emitter_, 1, FeatureSum::Over::inputs, count());
    hidden_ = emit_hidden(sum);
    return joins(weight_.columns) ? emit_joined_output() : emit_output(sum);
  }

  void backward(const Tensor& dy) const {
    bool needs_d_hidden = emitter_.needs_gradient(0);
    for (int adapter = 0; adapter < count(); ++adapter) {
      needs_d_hidden |= emitter_.needs_gradient(a_input(adapter));
      if (!emitter_.needs_gradient(b_input(adapter))) continue;
      emitter_.run(weight_gradient(emitter_, b_input(adapter),
                                   dy.slice_columns(output_columns(adapter)),
                                   hidden_.slice_columns(hidden_columns(adapter))));
    }
    if (!needs_d_hidden) return;

    const FeatureSum sum(emitter_, 1, FeatureSum::Over::outputs, count());
    const Tensor sums = sum.new_sums(hidden_.rows, hidden_.columns);
    for (int adapter = 0; adapter < count(); ++adapter) {
      sum.run({.a = dy.slice_columns(output_columns(adapter)),
               .b = emitter_.input(b_input(adapter)),
               .out = sums.slice_columns(hidden_columns(adapter))},
              lora_.adapters[adapter].features);
    }
    const Tensor d_hidden = scaled(sum.term(sums));
    for (int adapter = 0; adapter < count(); ++adapter) {
      if (!emitter_.needs_gradient(a_input(adapter))) continue;
      // The dropped input is drawn again, since keeping it would cost a copy of x for each adapter.
      emitter_.run(weight_gradient(emitter_, a_input(adapter),
                                   d_hidden.slice_columns(hidden_columns(adapter)),
                                   dropped(adapter, x_)));
    }
    if (emitter_.needs_gradient(0))
      emitter_.add_gradient(0, emit_input_gradient(sum, dy, d_hidden));
  }

 private:
  static int a_input(int adapter) { return 2 + 2 * adapter; }
  static int b_input(int adapter) { return 3 + 2 * adapter; }
  int count() const { return static_cast<int>(lora_.adapters.size()); }

  // An adapter's columns of h, and below those of this rank's output.
  Range hidden_columns(int adapter) const {
    return Range{0, lora_.rank}.shifted(Index{adapter} * lora_.rank);
  }

  Range output_columns(int adapter) const {
    const Range features = lora_.adapters[adapter].features;
    const Placement& weight = emitter_.input_placement(1);
    if (!weight.is(Placement::Kind::rows)) return features;
    const auto held_below = [&](Index end) {
      return total_size(within(weight.extents, {0, end})[emitter_.rank()]);
    };
    return {held_below(features.begin), held_below(features.end)};
  }

  bool covers_outputs_once() const {
    Index end = 0;
    for (const Adapter& adapter : lora_.adapters) {
      if (adapter.features.begin != std::exchange(end, adapter.features.end)) return false;
    }
    return end == emitter_.parameter(1).rows;
  }

  // Whether to join the products that sum over `depth` of the weight's features.
  // For each column of the output, copying the weight reads and writes `depth` elements. Not
  // joining writes one for each token, and reads it again at about half the cost.
  //
  // This changes the order in which ZeRO gathers weights, so all context ranks count the same
  // tokens. And it changes the rounding, which in the exact mode may not depend on the micro-batch.
  bool joins(Index depth) const {
    const BatchSpec& spec = emitter_.spec();
    Index tokens = Index{spec.samples} * spec.sequence / emitter_.ranks(context_axis);
    if (emitter_.is_in_chunk()) tokens = std::min(tokens, spec.tuning.loss_rows);
    return spec.tuning.fast_adapters && emitter_.summation().may_reorder() &&
           !multiplies_in_fp8(emitter_.summation(), emitter_.parameter(1)) &&
           3 * tokens >= 4 * depth;
  }

  Tensor emit_hidden(const FeatureSum& sum) const {
    const Tensor sums = sum.new_sums(x_.rows, Index{count()} * lora_.rank);
    // For a few tokens, copying each A would take longer than the product.
    if (!drops_ && !emitter_.spec().is(Mode::decoding)) {
      sum.run({.a = x_, .b = above_each_a({}, sums.columns), .transpose_b = true, .out = sums});
      return scaled(sum.term(sums));
    }
    for (int adapter = 0; adapter < count(); ++adapter) {
      sum.run({.a = dropped(adapter, x_),
               .b = emitter_.input(a_input(adapter)),
               .transpose_b = true,
               .out = sums.slice_columns(hidden_columns(adapter))});
    }
    return scaled(sum.term(sums));
  }

  Tensor emit_joined_output() const {
    const Tensor a = joined(x_, hidden_);
    // Each B lies beside its own rows of the weight, with zeros around it.
    const Tensor b = emitter_.temporary(weight_.rows, a.columns);
    const Tensor low_rank = b.slice_columns({weight_.columns, b.columns});
    emitter_.run(kernel::Copy{weight_, b.slice_columns({0, weight_.columns})});
    if (low_rank.size() > emitter_.input(b_input(0)).size()) emitter_.run(kernel::Zero{low_rank});
    for (int adapter = 0; adapter < count(); ++adapter) {
      emitter_.run(
          kernel::Copy{emitter_.input(b_input(adapter)),
                       low_rank.slice({output_columns(adapter), hidden_columns(adapter)})});
    }
    const Tensor y = emitter_.temporary(a.rows, b.rows);
    emitter_.run(kernel::Matmul{.a = a, .b = b, .transpose_b = true, .out = y});
    return y;
  }

  Tensor emit_output(const FeatureSum& sum) const {
    const Tensor y = sum.new_sums(x_.rows, weight_.rows);
    const bool adapters_start = !sum.grid() && covers_outputs_once();
    const kernel::Matmul base{.a = x_,
                              .b = weight_,
                              .transpose_b = true,
                              .out = y,
                              .accumulate = adapters_start,
                              .may_round_first = true};
    if (!adapters_start) sum.run(base);
    for (int adapter = 0; adapter < count(); ++adapter) {
      const Tensor own = y.slice_columns(output_columns(adapter));
      const Tensor out = sum.grid() ? emitter_.temporary(own.rows, own.columns) : own;
      emitter_.run(kernel::Matmul{.a = hidden_.slice_columns(hidden_columns(adapter)),
                                  .b = emitter_.input(b_input(adapter)),
                                  .transpose_b = true,
                                  .out = out,
                                  .accumulate = !sum.grid() && !adapters_start,
                                  .may_round_first = true});
      if (sum.grid()) sum.add_whole(out, own);
    }
    if (adapters_start) sum.run(base);
    return sum.result(y);
  }

  Tensor emit_input_gradient(const FeatureSum& sum, const Tensor& dy,
                             const Tensor& d_hidden) const {
    Tensor dx = sum.new_sums(x_.rows, x_.columns);
    if (!drops_ && joins(weight_.rows)) {
      const Tensor a = joined(dy, d_hidden);
      emitter_.run(kernel::Matmul{.a = a, .b = above_each_a({weight_}, a.columns), .out = dx});
      return dx;
    }
    if (!drops_ && !sum.grid()) {
      emitter_.run(
          kernel::Matmul{.a = d_hidden, .b = above_each_a({}, d_hidden.columns), .out = dx});
      emitter_.run(kernel::Matmul{
          .a = dy, .b = weight_, .out = dx, .accumulate = true, .may_round_first = true});
      return dx;
    }
    sum.run({.a = dy, .b = weight_, .out = dx});
    for (int adapter = 0; adapter < count(); ++adapter) {
      const Tensor term = emitter_.temporary(dx.rows, dx.columns);
      emitter_.run(kernel::Matmul{.a = d_hidden.slice_columns(hidden_columns(adapter)),
                                  .b = emitter_.input(a_input(adapter)),
                                  .out = term});
      if (sum.grid()) {
        sum.add_whole(dropped(adapter, term), dx);
      } else {
        dx = dropped(adapter, term, dx);
      }
    }
    return sum.result(dx);
  }

  // [first, second], and zeros up to a depth that suits tensor cores.
  Tensor joined(const Tensor& first, const Tensor& second) const {
    std::vector parts = {first, second};
    const Index depth = first.columns + second.columns;
    if (const Index missing = round_up(depth, 8) - depth; missing > 0) {
      parts.push_back(emitter_.zeros(Tensor::at(nullptr, first.type, first.rows, missing)));
    }
    return emit_join(emitter_, parts);
  }

  // The `parts`, and then each A, one below the other. Zeros make up the `rows`.
  Tensor above_each_a(std::vector<Tensor> parts, Index rows) const {
    for (int adapter = 0; adapter < count(); ++adapter) {
      parts.push_back(emitter_.input(a_input(adapter)));
    }
    if (parts[0].rows == rows) return parts[0];
    const Tensor stack = emitter_.temporary(rows, weight_.columns);
    Range own;
    for (const Tensor& part : parts) {
      own = {own.end, own.end + part.rows};
      emitter_.run(kernel::Copy{part, stack.slice_rows(own)});
    }
    if (own.end < rows) emitter_.run(kernel::Zero{stack.slice_rows({own.end, rows})});
    return stack;
  }

  // residual + dropout(x), with the adapter's own mask.
  Tensor dropped(int adapter, const Tensor& x, const Tensor& residual = {}) const {
    if (!drops_) return x;
    return emit_dropout(emitter_, emitter_.mask(lora_.adapters[adapter].name, lora_.dropout),
                        emitter_.info(0), /*local_coordinates=*/false, x, residual);
  }

  Tensor scaled(const Tensor& x) const { return emitter_.scaled(x, lora_.scale); }

  Emitter& emitter_;
  const Lora& lora_;
  Tensor x_;
  Tensor weight_;
  bool drops_;
  Tensor hidden_;
};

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
  for (const Parameter& parameter : graph.parameters) {
    if (parameter.role == Parameter::Role::experts_up ||
        parameter.role == Parameter::Role::experts_down)
      names.push_back(parameter.name);
  }
  return names;
}

void attach_adapters(Graph& graph, const Lora& lora) {
  for (Parameter& parameter : graph.parameters) {
    if (const auto order = lora.quantized.find(parameter.name); order != lora.quantized.end()) {
      parameter.storage = {Storage::Update::none, /*is_saved=*/false, DType::nf4};
      parameter.stored_order = order->second;
    } else if (!lora.adapters.empty() && !is_objective_parameter(parameter.name)) {
      parameter.storage = {Storage::Update::none, /*is_saved=*/false, parameter.storage.format};
    }
  }
  if (lora.adapters.empty()) return;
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
  attach_expert_adapters(graph, lora);
}

}  // namespace plait
