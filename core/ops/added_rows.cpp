// Training a few rows of a frozen table W: those of added tokens. The table becomes W + D, where
// the trained D has only those rows. Nothing of the table's size gets a gradient or optimizer
// state.

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/ops/linear.h"
#include "core/ops/rewrites.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// The rows of the node's table that this rank has.
Range rows_held(const Emitter& emitter) {
  const Placement& table = emitter.input_placement(1);
  if (!table.is(Placement::Kind::rows)) return {0, emitter.parameter(1).rows};
  return table.extents[emitter.rank()][0];
}

// Each added row lies where the table's own does.
Signature place_with_table(const Op& base, const std::vector<Placement>& given, Range rows) {
  Signature signature = base.place({given[0], given[1]});
  Placement added = signature.inputs[1];
  if (added.is(Placement::Kind::rows)) {
    for (Extents& runs : added.extents) {
      const auto among_added = [&](Index row) {
        return std::clamp(row, rows.begin, rows.end) - rows.begin;
      };
      runs = {{among_added(runs[0].begin), among_added(runs[0].end)}};
    }
  }
  signature.inputs.push_back(std::move(added));
  return signature;
}

// Inputs: the ids, the table, the added rows.
class AddedRowsEmbeddingOp : public Op {
 public:
  AddedRowsEmbeddingOp(std::shared_ptr<const Op> base, Range rows)
      : base_(std::move(base)), rows_(rows) {}

  std::string_view name() const override { return "embedding_with_added_rows"; }
  Signature place(const std::vector<Placement>& given) const override {
    return place_with_table(*base_, given, rows_);
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor ids = emitter.input(0);
    const Range table = rows_held(emitter);
    const Range held = intersect(table, rows_);
    const Tensor y = emitter.new_output();
    const Tensor frozen = held.empty() ? y : emitter.like(y);
    emitter.run(kernel::Embed{ids, table.begin, emitter.input(1), frozen});
    if (held.empty()) return [](Emitter& /*emitter*/, Tensor /*dy*/) {};

    // A lookup gives zeros for the ids that its table lacks.
    const Tensor added = emitter.like(y);
    emitter.run(kernel::Embed{ids, held.begin, emitter.input(2), added});
    emitter.run(kernel::Sum{.x = added, .residual = frozen, .out = y});
    return [=](Emitter& emitter, Tensor dy) {
      emitter.run(kernel::EmbedBackward{.ids = ids,
                                        .first_id = held.begin,
                                        .out_gradient = dy,
                                        .table_gradient = emitter.parameter_gradient(2),
                                        .grid = emitter.gradient_grid(2, emitter.spec().sequence)});
    };
  }

 private:
  std::shared_ptr<const Op> base_;
  Range rows_;
};

// Inputs: x, the table, the added rows.
class AddedRowsHeadOp : public MatmulOp {
 public:
  AddedRowsHeadOp(const MatmulOp& base, Range rows) : MatmulOp(base), rows_(rows) {}

  std::string_view name() const override { return "matmul_with_added_rows"; }
  Signature place(const std::vector<Placement>& given) const override {
    return place_with_table(MatmulOp(*this), given, rows_);
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Range table = rows_held(emitter);
    const Range held = intersect(table, rows_);
    const Range columns = held.shifted(-table.begin);  // Among this rank's logits.
    const FeatureSum sum(emitter, 1, FeatureSum::Over::inputs);
    const Tensor y = sum.new_sums(x.rows, table.size());
    sum.run({.a = x, .b = emitter.input(1), .transpose_b = true, .out = y});
    if (!held.empty()) {
      sum.run({.a = x,
               .b = emitter.input(2),
               .transpose_b = true,
               .out = y.slice_columns(columns),
               .accumulate = true});
    }
    emitter.set_output(sum.result(y));

    return [=, this](Emitter& emitter, Tensor dy) {
      if (emitter.needs_gradient(0)) emitter.add_gradient(0, input_gradient(emitter, dy));
      if (held.empty() || !emitter.needs_gradient(2)) return;
      emitter.run(weight_gradient(emitter, 2, dy.slice_columns(columns), x));
    };
  }

 private:
  Tensor input_gradient(Emitter& emitter, const Tensor& dy) const {
    const Range table = rows_held(emitter);
    const Range held = intersect(table, rows_);
    const Index leaf = std::max<Index>(1, emitter.info(1).row_leaf);
    const FeatureSum sum(emitter, 1, FeatureSum::Over::outputs, divide_up(rows_.size(), leaf) + 1);
    const Tensor dx = sum.new_sums(dy.rows, emitter.input(1).columns);
    sum.run({.a = dy, .b = emitter.input(1), .out = dx});
    // Ranks split the table between its leaves. So that no layout changes a leaf here either, the
    // rows before the first such boundary are one product, and the others a second.
    const Index boundary = round_up(rows_.begin, leaf);
    for (const Range part : {Range{rows_.begin, boundary}, Range{boundary, rows_.end}}) {
      const Range rows = intersect(part, held);
      if (rows.empty()) continue;
      sum.run({.a = dy.slice_columns(rows.shifted(-table.begin)),
               .b = emitter.input(2).slice_rows(rows.shifted(-held.begin)),
               .out = dx,
               .accumulate = true},
              rows);
    }
    return sum.result(dx);
  }

  Range rows_;
};

void attach(Graph& graph, const AddedRows& added) {
  const ValueId rows = graph.add_parameter(added.parameter(), /*placed_by_use=*/true);
  for (Node& node : graph.nodes) {
    if (node.inputs.size() != 2 || !graph.is_parameter(node.inputs[1])) continue;
    if (graph.parameter_of(node.inputs[1]).name != added.table.name) continue;
    if (const auto* head = dynamic_cast<const MatmulOp*>(node.op.get())) {
      node.op = std::make_shared<AddedRowsHeadOp>(*head, added.rows);
    } else if (node.op->formula() == "embedding 0") {
      node.op = std::make_shared<AddedRowsEmbeddingOp>(node.op, added.rows);
    } else {
      refuse("{}: its rows for added tokens cannot be trained alone. Name it in lora.also_train.",
             node.path);
    }
    node.inputs.push_back(rows);
  }
}

}  // namespace

void attach_own_weights(Graph& graph, const Lora& lora) {
  for (Parameter& parameter : graph.parameters) {
    const auto own = std::ranges::find(lora.own_weights, parameter.name, &OwnWeight::name);
    if (own == lora.own_weights.end()) continue;
    parameter.storage.update = Storage::trained_unless(!own->is_trained).update;
    parameter.storage.is_saved = true;
  }
  for (const AddedRows& added : lora.added_rows) attach(graph, added);
}

}  // namespace plait
