// The experts of a sparse MLP.
//
// Routing is dropless, so a rank may get far more than its share of the (token, expert) rows. It
// runs its grouped GEMMs in rounds. The first has the capacity for an ordinary routing, and keeps
// its activations. The later ones take the overflow, usually none, and are recomputed in the
// backward pass.
//
// A gate multiplies the hidden features, and not the result. Then the result is a plain sum over
// features, experts and ranks, which the exact mode can put on one grid.

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "core/error.h"
#include "core/graph/tracer.h"
#include "core/ops/expert_exchange.h"
#include "core/ops/rewrites.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

// The last is there only with biases.
enum ExpertsInput : int { x_input, gates_input, up_input, down_input, up_bias_input };

// The first round's capacity factor: its rows over those of a balanced routing.
constexpr double first_round_shares = 1.5;

// The node's inputs that are a stack's A and B. Both are 0 if it has no adapter.
struct StackAdapter {
  int a = 0;
  int b = 0;
};

// LoRA on the experts: each has an A and a B of its own, for its whole `up` or `down` matrix.
struct ExpertAdapters {
  StackAdapter up;
  StackAdapter down;
  float scale = 1;
  Index rank = 0;
};

// One rank's kernels, forward and backward.
class ExpertsPass {
 public:
  ExpertsPass(Emitter& emitter, const Experts& experts, const ExpertAdapters& adapters)
      : emitter_(emitter),
        experts_(experts),
        adapters_(adapters),
        exchange_(emitter, up_input),
        count_(emitter.parameter(up_input).experts),
        per_token_(emitter.parameter(up_input).active_experts),
        own_(shard_of(count_, exchange_.ranks(),
                      exchange_.ranks() > 1 ? emitter.rank(expert_axis) : 0)),
        up_(emitter.input(up_input)),
        down_(emitter.input(down_input)),
        leaf_(emitter.summation().feature_leaf(experts.hidden)),
        y_(over_hidden(exact::activations)),
        dx_(over_hidden(exact::activation_gradients)),
        d_gates_(emitter, exact::activation_gradients,
                 std::max(experts.hidden, kernel::ActivateRoutedBackward::least_leaves),
                 DType::f32) {}

  Tensor forward() {
    gates_ = exchange_.dispatch_gates(emitter_.input(gates_input)).slice_columns(own_);
    // The gathered x has ranks * tokens rows. Where that exceeds the per_token * tokens routed
    // rows, the backward pass gathers it again rather than keep it.
    const Tensor x = exchange_.dispatch(emitter_.input(x_input), exchange_.ranks() > per_token_);
    route();
    const Tensor y = y_.new_sums(x.rows, x.columns);
    for (Round& round : rounds_) {
      const Index first_step = std::ssize(emitter_.steps());
      round.x = emitter_.temporary(round.rows, x.columns);
      round.projected = emitter_.temporary(round.rows, up_.rows / own_.size());
      round.hidden = emitter_.temporary(round.rows, down_.columns);
      const Tensor out = y_.new_sums(round.rows, x.columns);
      emitter_.run(kernel::GatherRouted{round.routing, x, round.x}).repeatable = true;
      multiply(round, {.a = round.x, .b = up_, .transpose_b = true, .out = round.projected});
      if (experts_.bias) {
        round.ones = ones(round.rows);
        add_product(round, round.ones, up_bias_input, /*transposed=*/true, round.projected);
      }
      if (const auto [a, b] = adapters_.up; a > 0) {
        round.low_up = low_rank(round, round.x, a, /*transposed=*/true);
        add_product(round, round.low_up, b, /*transposed=*/true, round.projected);
      }
      emitter_.run(kernel::ActivateRouted{round.routing,
                                          experts_.activation,
                                          experts_.gated,
                                          round.projected,
                                          gates_,
                                          round.hidden,
                                          {experts_.clamp}});
      multiply(round,
               on_grid(y_, {.a = round.hidden, .b = down_, .transpose_b = true, .out = out}));
      if (const auto [a, b] = adapters_.down; a > 0) {
        round.low_down =
            split_low_rank(round, round.hidden, a, /*transposed=*/true, exact::activations);
        add_product(round, round.low_down, b, /*transposed=*/true, out, y_.grid());
      }
      for (Step& step : emitter_.steps().subspan(first_step)) {
        step.repeatable |= round.is_later();
        step.runs_at_once = round.is_later();
      }
      emitter_.run(kernel::CombineRouted{round.routing, out, y, round.is_later()});
    }
    return result(y_, y);
  }

  void backward(const Tensor& own_gradient) {
    const Tensor dy = exchange_.dispatch(own_gradient);
    const Tensor dx =
        emitter_.needs_gradient(x_input) ? dx_.new_sums(dy.rows, dy.columns) : Tensor{};
    const Tensor d_gates = d_gates_.new_sums(dy.rows, count_);
    emitter_.run(kernel::Zero{d_gates});
    for (const Round& round : rounds_) backward(round, dy, dx, d_gates.slice_columns(own_));
    if (emitter_.needs_gradient(gates_input)) {
      emitter_.add_gradient(gates_input, result(d_gates_, d_gates));
    }
    if (dx) emitter_.add_gradient(x_input, result(dx_, dx));
  }

 private:
  struct Round {
    kernel::Routing routing;
    Index rows = 0;
    Tensor x;
    Tensor projected;
    Tensor hidden;
    Tensor low_up;  // The adapters' scale * x Aᵀ.
    Tensor low_down;
    Tensor ones;  // A column, by which the biases are a product too.

    bool is_later() const { return routing.first > 0; }
  };

  // All expert ranks have the same rounds, so that they run their transfers again alike.
  void route() {
    const Index tokens = exchange_.tokens();
    const Index most_experts = divide_up(count_, exchange_.ranks());
    const Index most_per_token = std::min(per_token_, most_experts);
    const Index most = tokens * most_per_token;
    if (most > std::numeric_limits<std::int32_t>::max()) {
      refuse("{}: a rank could get {} routed rows, which is too many. Lower train.micro_batch.",
             emitter_.node().path, most);
    }
    const Leaves leaves = exchange_.token_leaves();
    kernel::Routing routing{
        static_cast<int>(own_.size()),
        emitter_.temporary(1, own_.size() * leaves.count(tokens) + 1, DType::i32),
        emitter_.temporary(most, 2, DType::i32),
        emitter_.temporary(tokens, most_per_token, DType::i32)};
    emitter_.run(kernel::RouteTokens{gates_, leaves, routing});

    const auto even_share = [&](Index experts) {
      return divide_up(tokens * per_token_ * experts, count_);
    };
    // The end of a round would cut a leaf of the weights' gradients.
    const Index room =
        emitter_.summation().has_leaves() ? most : first_round_shares * even_share(most_experts);
    for (; routing.first < most; routing.first += room) {
      routing.expected = routing.first == 0 ? even_share(own_.size()) : 0;
      rounds_.push_back({routing, std::min(room, most - routing.first)});
    }
  }

  void backward(const Round& round, const Tensor& dy, const Tensor& dx, const Tensor& d_gates) {
    const Index first_step = std::ssize(emitter_.steps());
    const auto add_to_gradient = [&](int weight, const Tensor& d_out, const Tensor& in) {
      if (emitter_.needs_gradient(weight))
        multiply(round, weight_gradient(emitter_, weight, d_out, in));
    };
    const Tensor d_out = emitter_.like(round.x);
    const Tensor d_hidden = emitter_.like(round.hidden);
    const Tensor d_projected = emitter_.like(round.projected);
    emitter_.run(kernel::GatherRouted{round.routing, dy, d_out});
    multiply(round, {.a = d_out, .b = down_, .out = d_hidden});
    add_to_gradient(down_input, d_out, round.hidden);
    if (const auto [a, b] = adapters_.down; a > 0) {
      const Tensor d_low = low_rank(round, d_out, b, /*transposed=*/false);
      add_product(round, d_low, a, /*transposed=*/false, d_hidden);
      add_to_gradient(b, d_out, round.low_down);
      add_to_gradient(a, d_low, round.hidden);
    }
    emitter_.run(kernel::ActivateRoutedBackward{round.routing,
                                                experts_.activation,
                                                experts_.gated,
                                                d_hidden,
                                                round.projected,
                                                gates_,
                                                d_projected,
                                                d_gates,
                                                d_gates_.grid(),
                                                {experts_.clamp}});
    const auto [a, b] = adapters_.up;
    const Tensor d_low = a > 0 ? split_low_rank(round, d_projected, b, /*transposed=*/false,
                                                exact::activation_gradients)
                               : Tensor{};
    if (dx) {
      const Tensor d_in = dx_.new_sums(round.rows, dx.columns);
      multiply(round, on_grid(dx_, {.a = d_projected, .b = up_, .out = d_in}));
      if (d_low) add_product(round, d_low, a, /*transposed=*/false, d_in, dx_.grid());
      emitter_.run(kernel::CombineRouted{round.routing, d_in, dx, round.is_later()});
    }
    add_to_gradient(up_input, d_projected, round.x);
    if (round.ones) add_to_gradient(up_bias_input, d_projected, round.ones);
    if (d_low) {
      add_to_gradient(b, d_projected, round.low_up);
      add_to_gradient(a, d_low, round.x);
    }
    for (Step& step : emitter_.steps().subspan(first_step)) step.runs_at_once = round.is_later();
  }

  void multiply(const Round& round, const kernel::Matmul& k) const {
    emitter_.run(kernel::GroupedMatmul{k, round.routing});
  }

  Tensor ones(Index rows) const {
    const Tensor zeros = emitter_.zeros(Tensor::at(nullptr, emitter_.spec().precision, rows, 1));
    const Tensor out = emitter_.like(zeros);
    emitter_.run(kernel::Sum{.x = zeros, .bias = emitter_.constant({out.type, {1}}), .out = out});
    return out;
  }

  // scale * x M, where M is the node's input `matrix`, and the result has the adapters' rank.
  Tensor low_rank(const Round& round, const Tensor& x, int matrix, bool transposed) const {
    const Tensor out = emitter_.temporary(round.rows, adapters_.rank);
    multiply(round, {.a = x, .b = emitter_.input(matrix), .transpose_b = transposed, .out = out});
    return emitter_.scaled(out, adapters_.scale);
  }

  // The same where the sum is over hidden features, so that a tensor rank gets a partial one. On a
  // grid they are added up at once, for rank 0, so that later roundings do not depend on the
  // layout.
  Tensor split_low_rank(const Round& round, const Tensor& x, int matrix, bool transposed,
                        exact::SumRange range) const {
    const SplitSum sum = over_hidden(range);
    if (!sum.grid()) return low_rank(round, x, matrix, transposed);
    const Tensor sums = sum.new_sums(round.rows, adapters_.rank);
    multiply(
        round,
        on_grid(sum,
                {.a = x, .b = emitter_.input(matrix), .transpose_b = transposed, .out = sums}));
    if (!is_partial()) return emitter_.scaled(sum.rounded(sums), adapters_.scale);
    return emitter_.scaled(sum.all_reduce(tensor_axis, sums),
                           emitter_.rank() == 0 ? adapters_.scale : 0);
  }

  void add_product(const Round& round, const Tensor& low, int matrix, bool transposed,
                   const Tensor& out, const SumGrid& grid = {}) const {
    multiply(round, {.a = low,
                     .b = emitter_.input(matrix),
                     .transpose_b = transposed,
                     .out = out,
                     .accumulate = true,
                     .grid = grid,
                     .leaves = {.size = kernel::Matmul::largest_leaf}});
  }

  // A sum over the hidden features of a token's experts. Those of a gate and of a value each start
  // a leaf.
  SplitSum over_hidden(exact::SumRange range) const {
    if (leaf_ == 0) return {emitter_, range, 0};
    const Index of_adapter = divide_up(adapters_.rank, kernel::Matmul::largest_leaf);
    return {emitter_, range, per_token_ * (2 * divide_up(experts_.hidden, leaf_) + of_adapter)};
  }

  kernel::Matmul on_grid(const SplitSum& sum, kernel::Matmul k) const {
    k.grid = sum.grid();
    if (k.grid) k.leaves = {.size = leaf_, .period = down_.columns};
    return k;
  }

  bool is_partial() const {
    return emitter_.ranks() > 1 && !emitter_.input_placement(up_input).extents.empty();
  }

  // It stays on the grid if a reduction among the tensor ranks is to follow.
  Tensor result(const SplitSum& sum, const Tensor& terms) const {
    const Tensor sums = exchange_.combine(terms);
    return is_partial() ? sums : sum.rounded(sums);
  }

  Emitter& emitter_;
  Experts experts_;
  ExpertAdapters adapters_;
  ExpertExchange exchange_;
  Index count_;
  Index per_token_;
  Range own_;  // This rank's experts.
  Tensor up_;
  Tensor down_;
  Index leaf_;
  SplitSum y_;
  SplitSum dx_;
  SplitSum d_gates_;
  Tensor gates_;
  std::vector<Round> rounds_;
};

class ExpertsOp : public Op {
 public:
  ExpertsOp(const Experts& experts, Index active_weights)
      : experts_(experts), active_weights_(active_weights) {}

  // With the inputs from `first` on as the A and B of the stack `weight`.
  std::shared_ptr<const Op> with_adapter(const Parameter& weight, int first,
                                         const Lora& lora) const {
    auto op = std::make_shared<ExpertsOp>(*this);
    const bool is_up = weight.role == Parameter::Role::experts_up;
    (is_up ? op->adapters_.up : op->adapters_.down) = {first, first + 1};
    op->adapters_.scale = lora.scale;
    op->adapters_.rank = lora.rank;
    const Index outputs = weight.rows / weight.experts;
    // The graph counts two passes for a frozen weight, and an adapter makes three.
    op->active_weights_ += 1.5 * weight.active_experts * lora.rank * (outputs + weight.columns);
    return op;
  }

  std::string_view name() const override { return "experts"; }
  std::string formula() const override {
    return fmt::format("experts {} {} {} {}", static_cast<int>(experts_.activation), experts_.gated,
                       experts_.clamp.limit, experts_.clamp.slope);
  }
  double flops_per_token(Index /*sequence*/) const override { return 2.0 * active_weights_; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = Placement::replicated();
    std::vector inputs(given.size(), whole);
    for (const int input : {int{up_input}, experts_.bias ? up_bias_input : 0, adapters_.up.b}) {
      if (input > 0) inputs[input] = given[up_input];
    }
    for (const int input : {int{down_input}, adapters_.down.a}) {
      if (input > 0) inputs[input] = given[down_input];
    }
    return {inputs, {given[up_input] == whole ? whole : Placement::partial()}};
  }

  Backward emit(Emitter& emitter) const override {
    ExpertsPass pass(emitter, experts_, adapters_);
    emitter.set_output(pass.forward());
    return [pass](Emitter& /*the same*/, Tensor dy) mutable { pass.backward(dy); };
  }

 private:
  Experts experts_;
  ExpertAdapters adapters_;
  double active_weights_;
};

// The sum of the experts' down biases, each times its gate. Inputs: the gates, and a table with a
// row for each expert, which every rank holds.
class MixBiasesOp : public Op {
 public:
  std::string_view name() const override { return "mix_biases"; }
  Signature place(const std::vector<Placement>& given) const override {
    return {{with_whole_rows(given[0]), Placement::replicated()}, {with_whole_rows(given[0])}};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor gates = emitter.cast(emitter.input(0), emitter.spec().precision);
    const Tensor biases = emitter.input(1);
    emitter.run(kernel::Matmul{.a = gates, .b = biases, .out = emitter.new_output()});

    return [=](Emitter& emitter, Tensor dy) {
      if (emitter.needs_gradient(0)) {
        const Tensor dx = emitter.like(emitter.input(0));
        emitter.run(kernel::Matmul{.a = dy, .b = biases, .transpose_b = true, .out = dx});
        emitter.add_gradient(0, dx);
      }
      if (emitter.needs_gradient(1)) emitter.run(weight_gradient(emitter, 1, gates, dy));
    };
  }
};

}  // namespace

void attach_expert_adapters(Graph& graph, const Lora& lora) {
  for (Node& node : graph.nodes) {
    if (dynamic_cast<const ExpertsOp*>(node.op.get()) == nullptr) continue;
    for (const int input : {up_input, down_input}) {
      const Parameter weight = graph.parameter_of(node.inputs[input]);
      const auto adapter = std::ranges::find(lora.adapters, weight.name, &Adapter::weight);
      if (adapter == lora.adapters.end()) continue;
      node.op =
          dynamic_cast<const ExpertsOp&>(*node.op).with_adapter(weight, node.inputs.size(), lora);
      for (const auto matrix_of : {a_of, b_of}) {
        node.inputs.push_back(
            graph.add_parameter(matrix_of(*adapter, weight, lora.rank), /*placed_by_use=*/true));
      }
    }
  }
}

std::vector<Value> Experts::operator()(const Scope& scope, const std::vector<Value>& inputs) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require(inputs.size() == 2 && tracer.info(inputs[gates_input]).type.chosen > 0,
                 "Experts take two inputs: a value, and a Router's gates");
  const Value x = inputs[x_input];
  tracer.require_activation(x);
  const ValueType gates = tracer.info(inputs[gates_input]).type;
  tracer.require(clamp.limit == 0 || (gated && clamp.limit > 0 && clamp.slope > 0),
                 "a clamp needs gated experts, and a limit and a slope above 0");
  using Names = std::vector<std::string>;
  const auto stack_of = [&](Parameter stack, const Names& parts) {
    const Index rows = std::exchange(stack.rows, 0);
    stack.storage = Storage::trained_unless(frozen);
    stack.experts = static_cast<int>(gates.features);
    stack.active_experts = gates.chosen;
    for (int expert = 0; expert < stack.experts; ++expert) {
      for (const std::string& part : parts) {
        stack.parts.push_back({std::to_string(expert) + part, {stack.rows, stack.rows + rows}});
        stack.rows += rows;
      }
    }
    return stack;
  };
  using enum Parameter::Role;
  const Names halves = gated ? Names{".gate", ".value"} : Names{""};
  std::vector operands = {
      x, inputs[gates_input],
      tracer.declare(
          stack_of({"up.weight", hidden, x.features(), experts_up, 0, up_deviation}, halves)),
      tracer.declare(
          stack_of({"down.weight", x.features(), hidden, experts_down, 0, down_deviation}, {""}))};
  if (bias) {
    operands.push_back(
        tracer.declare(stack_of({"up.bias", hidden, 1, table}, halves), /*placed_by_use=*/true));
  }
  const Index active_weights = gates.chosen * (gated ? 3 : 2) * hidden * x.features();
  const Value y =
      tracer.apply(std::make_shared<ExpertsOp>(*this, active_weights), operands, x.features());
  if (!bias) return {y};
  const Value down_biases = tracer.declare({.name = "down.bias",
                                            .rows = gates.features,
                                            .columns = x.features(),
                                            .role = table,
                                            .storage = Storage::trained_unless(frozen)});
  return {y + tracer.apply(std::make_shared<MixBiasesOp>(), {inputs[gates_input], down_biases},
                           x.features())};
}

}  // namespace plait
