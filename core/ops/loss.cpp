#include "core/ops/loss.h"

#include <algorithm>

#include "core/graph/emitter.h"
#include "core/ops/added_rows.h"
#include "core/ops/linear.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// The tokens that a loss works on: all, or only those that count, gathered in their order.
class ScoredTokens {
 public:
  ScoredTokens(Emitter& emitter, bool may_gather)
      : emitter_(emitter),
        order_(may_gather ? emitter.optional_feed(input::counted_tokens) : Tensor{}),
        targets_(gather(emitter.feed(input::targets))),
        weights_(gather(emitter.feed(input::loss_weights))) {}

  Tensor gather(const Tensor& by_token) const {
    return order_ ? look_up(order_, by_token) : by_token;
  }
  // The reverse, which gives the other tokens zeros.
  Tensor scatter(const Tensor& gathered) const {
    return order_ ? look_up(emitter_.feed(input::counted_numbers), gathered) : gathered;
  }

  // For a kernel that works on `rows` of gathered tensors.
  void run(Range rows, const Kernel& kernel) const {
    Step& step = emitter_.run(kernel);
    step.urgent = true;
    if (order_) step.counted = rows;
  }

  // Adds the loss of `rows` to the total. Ranks that split the vocabulary exchange three numbers
  // per token, never the logits.
  void score(const Placement& vocabulary, Range rows, const Tensor& logits,
             const Tensor& gradient) const {
    const bool split = !vocabulary.extents.empty() && emitter_.ranks() > 1;
    const Index first_id = split ? vocabulary.extents[emitter_.rank()][0].begin : 0;
    const Tensor targets = targets_.slice_rows(rows);
    Tensor statistics;
    if (split) {
      const Tensor own = emitter_.temporary(rows.size(), 3, DType::f32);
      const Tensor all = emitter_.temporary(emitter_.ranks() * rows.size(), 3, DType::f32);
      run(rows, kernel::LossStatistics{logits, targets, first_id, own});
      emitter_.run(tensor_axis, Transfer{Transfer::Kind::all_gather, own, all});
      statistics = all.reshaped(emitter_.ranks(), own.size());
    }
    // On a grid the exponentials need the largest logit of all, so they take a second exchange.
    Tensor denominators;
    if (split && emitter_.is_exact()) {
      const Tensor own = emitter_.temporary(rows.size(), 1, DType::i64);
      denominators = emitter_.like(own);
      run(rows, kernel::ExponentialSums{logits, statistics, own, kernel::exponential_grid()});
      emitter_.run(tensor_axis, Transfer{Transfer::Kind::all_reduce, own, denominators});
    }
    const Tensor weights = weights_.slice_rows(rows);
    const float z_loss = gradient ? emitter_.graph().z_loss : 0;
    const Tensor log_z = z_loss > 0 ? emitter_.like(weights) : Tensor{};
    const SumGrid grid = emitter_.loss_grid();
    run(rows, kernel::Loss{logits,
                           targets,
                           first_id,
                           statistics,
                           weights,
                           emitter_.metric(0),
                           gradient,
                           grid,
                           denominators,
                           z_loss,
                           {},
                           log_z});
    if (log_z) {
      const auto& metrics = emitter_.graph().metrics;
      const int z_metric = std::ranges::find(metrics, "z_loss", &Metric::name) - metrics.begin();
      const Tensor z_terms = emitter_.like(log_z);
      run(rows, kernel::Multiply{log_z, log_z, z_loss, z_terms});
      run(rows, kernel::WeightedSum{z_terms, weights, emitter_.metric(z_metric), {}, grid});
    }
  }

 private:
  Tensor look_up(const Tensor& ids, const Tensor& table) const {
    const Tensor out = emitter_.like(table);
    emitter_.run(kernel::Embed{ids, 0, table, out});
    return out;
  }

  Emitter& emitter_;
  Tensor order_;
  Tensor targets_;
  Tensor weights_;
};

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
      ScoredTokens(emitter, /*may_gather=*/false)
          .score(emitter.input_placement(0), {0, logits.rows}, logits, gradient);
    };
    if (!emitter.spec().is(Mode::training)) score(emitter, {});

    return [score](Emitter& emitter, Tensor /*none*/) {
      const Tensor gradient = emitter.like(emitter.input(0));
      score(emitter, gradient);
      emitter.add_gradient(0, gradient);
    };
  }
};

// Inputs: the head's input, its weight, perhaps its bias, and perhaps its added rows.
class HeadLossOp : public Op {
 public:
  HeadLossOp(std::shared_ptr<const Op> head, bool has_bias)
      : head_(std::move(head)), has_bias_(has_bias) {}

  std::string_view name() const override { return "head_loss"; }
  double flops_per_token(Index sequence) const override { return head_->flops_per_token(sequence); }
  Signature place(const std::vector<Placement>& given) const override { return {given, {}}; }

  Backward emit(Emitter& emitter) const override {
    if (!emitter.spec().is(Mode::training)) emit_chunks(emitter);
    return [this](Emitter& emitter, Tensor /*none*/) { emit_chunks(emitter); };
  }

 private:
  // In training, also the backward pass.
  void emit_chunks(Emitter& emitter) const {
    const AddedRowProducts added(emitter, *head_);
    const bool training = emitter.spec().is(Mode::training);
    // The leaves of the weight's gradient are runs of positions, which gathering would mix.
    const bool sums_leaves =
        training && emitter.is_exact() && (emitter.needs_gradient(1) || added.are_trained());
    const Leaves leaves =
        sums_leaves ? emitter.token_leaves(emitter.spec().positions().size()) : Leaves{};
    const ScoredTokens tokens(emitter, /*may_gather=*/!sums_leaves);
    const Tensor x = tokens.gather(emitter.input(0));
    const FeatureSum sum(emitter, 1, FeatureSum::Over::outputs, added.leaves());
    const Tensor dx = training && emitter.needs_gradient(0)
                          ? sum.new_sums_or_result(x.rows, x.columns)
                          : Tensor{};
    const Tensor weight = emitter.input(1);
    // Past this many, a chunk's logits are nothing beside the activations, and only add steps.
    constexpr Index most_chunks = 1024;
    const Index chunks =
        std::min({divide_up(x.rows, emitter.spec().loss_rows), leaves.count(x.rows), most_chunks});
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = leaves.deal(x.rows, chunks, chunk);
      const Tensor logits = emit_logits(emitter, tokens, rows, x.slice_rows(rows));
      tokens.score(emitter.input_placement(1), rows, logits, training ? logits : Tensor{});
      if (!training) continue;

      const Tensor& dy = logits;
      if (dx) {
        for (const kernel::Matmul& k :
             sum.kernels({.a = dy, .b = weight, .out = dx.slice_rows(rows)})) {
          tokens.run(rows, k);
        }
        for (const auto& k : added.input_gradient(sum, dy, dx.slice_rows(rows)))
          tokens.run(rows, k);
      }
      for (const auto& k : added.gradient(dy, x.slice_rows(rows), rows.begin)) tokens.run(rows, k);
      if (has_bias_ && emitter.needs_gradient(2)) tokens.run(rows, vector_gradient(emitter, 2, dy));
      if (emitter.needs_gradient(1)) {
        tokens.run(rows, weight_gradient(emitter, 1, dy, x.slice_rows(rows), rows.begin));
      }
    }
    if (dx) emitter.add_gradient(0, sum.result(tokens.scatter(dx)));
  }

  Tensor emit_logits(Emitter& emitter, const ScoredTokens& tokens, Range rows,
                     const Tensor& x) const {
    const Tensor weight = emitter.input(1);
    const Tensor bias = has_bias_ ? emitter.input(2) : Tensor{};
    kernel::Matmul product{
        .a = x, .b = weight, .transpose_b = true, .out = emitter.temporary(x.rows, weight.rows)};
    if (emitter.may_share_roundings()) product.bias = bias;
    tokens.run(rows, product);
    for (const auto& k : AddedRowProducts(emitter, *head_).forward(x, product.out)) {
      tokens.run(rows, k);
    }
    if (product.bias == bias) return product.out;
    const Tensor logits = emitter.like(product.out);
    tokens.run(rows, kernel::Sum{.x = product.out, .bias = bias, .out = logits});
    return logits;
  }

  std::shared_ptr<const Op> head_;
  bool has_bias_;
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

void append_loss(Graph& graph, float z_loss) {
  graph.z_loss = z_loss;
  if (z_loss > 0) graph.declare(Metric{"z_loss"});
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
  // A head that sums its inputs on a grid is never fused where it is sharded, so nor is it here.
  if (!only_feeds<MatmulOp>(graph, *head, head[1]) ||
      graph.values[head->inputs[1]].column_leaf > 0) {
    return;
  }

  head->op = std::make_shared<HeadLossOp>(head->op, has_bias);
  if (has_bias) head->inputs.insert(head->inputs.begin() + 2, head[1].inputs[1]);
  head->outputs.clear();
  graph.nodes.erase(head + 1, graph.nodes.end());
}

}  // namespace plait
