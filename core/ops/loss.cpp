#include "core/ops/loss.h"

#include <algorithm>

#include "core/graph/emitter.h"
#include "core/ops/linear.h"

namespace plait {
namespace {

// Adds the loss of the tokens `rows` to the total. Ranks that split the vocabulary exchange three
// numbers per token, never the logits.
void emit_score(Emitter& emitter, const Placement& vocabulary, Range rows, const Tensor& logits,
                const Tensor& gradient) {
  const bool split = !vocabulary.extents.empty() && emitter.ranks() > 1;
  const Index first_id = split ? vocabulary.extents[emitter.rank()][0].begin : 0;
  const Tensor targets = emitter.feed(input::targets).slice_rows(rows);

  Tensor statistics;
  if (split) {
    const Tensor own = emitter.temporary(rows.size(), 3, DType::f32);
    statistics = emitter.temporary(emitter.ranks() * rows.size(), 3, DType::f32);
    emitter.run(kernel::LossStatistics{logits, targets, first_id, own});
    emitter.run(tensor_axis, Transfer{Transfer::Kind::all_gather, own, statistics});
  }
  const Tensor weights = emitter.feed(input::loss_weights).slice_rows(rows);
  const kernel::Loss loss{logits,  targets, first_id, statistics, weights, emitter.loss_total(0),
                          gradient};
  emitter.run(loss).urgent = true;
}

// Input: the logits. In training the loss is computed with its gradient, in the backward pass.
class LossOp : public Op {
 public:
  std::string_view name() const override { return "loss"; }

  Signature place(const std::vector<Placement>& given) const override {
    const bool by_vocabulary = given[0].is(Placement::Kind::columns) && given[0].unbroken();
    return {{by_vocabulary ? given[0] : Placement::replicated()}, {}};
  }

  Backward emit(Emitter& emitter) const override {
    const auto score = [logits = emitter.input(0)](Emitter& emitter, const Tensor& gradient) {
      emit_score(emitter, emitter.input_placement(0), {0, logits.rows}, logits, gradient);
    };
    if (!emitter.spec().is(Mode::training)) score(emitter, {});

    return [score](Emitter& emitter, Tensor /*none*/) {
      const Tensor gradient = emitter.like(emitter.input(0));
      score(emitter, gradient);
      emitter.add_gradient(0, gradient);
    };
  }
};

// Inputs: the head's input, its weight, and perhaps its bias.
class HeadLossOp : public Op {
 public:
  explicit HeadLossOp(std::shared_ptr<const Op> head) : head_(std::move(head)) {}

  std::string_view name() const override { return "head_loss"; }
  double flops_per_token(Index sequence) const override { return head_->flops_per_token(sequence); }
  Signature place(const std::vector<Placement>& given) const override { return {given, {}}; }

  Backward emit(Emitter& emitter) const override {
    if (!emitter.spec().is(Mode::training)) emit_chunks(emitter, {});

    return [](Emitter& emitter, Tensor /*none*/) {
      const Tensor dx = emitter.like(emitter.input(0));
      emit_chunks(emitter, dx);
      emitter.add_gradient(0, dx);
    };
  }

 private:
  // With `dx`, also the backward pass.
  static void emit_chunks(Emitter& emitter, const Tensor& dx) {
    const Tensor x = emitter.input(0);
    const Tensor weight = emitter.input(1);
    // Past this many, a chunk's logits are nothing beside the activations, and only add steps.
    constexpr Index most_chunks = 1024;
    const Index chunks = std::min(divide_up(x.rows, emitter.spec().loss_rows), most_chunks);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = deal(x.rows, chunks, chunk);
      // Matrix products are slow on rows that are not aligned, and vocabularies are often odd.
      const Tensor logits =
          emitter.temporary(rows.size(), round_up(weight.rows, 64)).slice_columns({0, weight.rows});
      emitter.run(kernel::Matmul{.a = x.slice_rows(rows),
                                 .b = weight,
                                 .transpose_b = true,
                                 .bias = emitter.input(2),
                                 .out = logits});
      emit_score(emitter, emitter.input_placement(1), rows, logits, dx ? logits : Tensor{});
      if (dx) emit_head_backward(emitter, x.slice_rows(rows), logits, dx.slice_rows(rows));
    }
  }

  static void emit_head_backward(Emitter& emitter, const Tensor& x, const Tensor& dy,
                                 const Tensor& dx) {
    if (emitter.needs_gradient(0)) {
      emitter.run(kernel::Matmul{.a = dy, .b = emitter.input(1), .out = dx}).urgent = true;
    }
    if (const Tensor db = emitter.parameter_gradient(2)) {
      emitter.run(kernel::ColumnSum{dy, db}).urgent = true;
    }
    if (const Tensor dw = emitter.parameter_gradient(1)) {
      const kernel::Matmul sum{.a = dy, .transpose_a = true, .b = x, .out = dw, .accumulate = true};
      emitter.run(sum).urgent = true;
    }
  }

  std::shared_ptr<const Op> head_;
};

// Whether `node` is of this kind, and only `next` uses its output.
template <class Kind>
bool only_feeds(const Graph& graph, const Node& node, const Node& next) {
  if (dynamic_cast<const Kind*>(node.op.get()) == nullptr || node.stage != next.stage) return false;
  const auto uses_it = [&](const Node& user) {
    return std::ranges::count(user.inputs, node.outputs[0]) > 0;
  };
  return uses_it(next) &&
         std::count_if(&next, graph.nodes.data() + graph.nodes.size(), uses_it) == 1;
}

}  // namespace

void append_loss(Graph& graph) {
  graph.declare(input::targets);
  graph.declare(input::loss_weights);
  const Node& last = graph.nodes.back();
  Node loss{.op = std::make_shared<LossOp>(),
            .inputs = {graph.logits},
            .path = last.path,
            .unit = last.unit,
            .stage = last.stage};
  graph.nodes.push_back(std::move(loss));
}

void fuse_head_into_loss(Graph& graph) {
  const auto loss = graph.nodes.end() - 1;
  const bool has_bias = only_feeds<BiasOp>(graph, loss[-1], *loss);
  const auto head = loss - (has_bias ? 2 : 1);
  if (!only_feeds<MatmulOp>(graph, *head, head[1])) return;

  head->op = std::make_shared<HeadLossOp>(head->op);
  if (has_bias) head->inputs.push_back(head[1].inputs[1]);
  head->outputs.clear();
  graph.nodes.erase(head + 1, graph.nodes.end());
}

}  // namespace plait
