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

#include <fmt/core.h>

#include "core/error.h"
#include "core/graph/tracer.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

enum ExpertsInput : int { x_input, gates_input, up_input, down_input };

// The first round's capacity factor: its rows over those of a balanced routing.
constexpr double first_round_shares = 1.5;

// Dispatch and combine among the expert ranks. Dispatch is an all-gather, from [tokens, features]
// to [ranks * tokens, features], whose size does not depend on the routing. Combine is the
// reduce-scatter back. Both do nothing with one rank, or with experts that are not sharded.
class ExpertExchange {
 public:
  ExpertExchange(Emitter& emitter, bool splits_experts)
      : emitter_(emitter),
        ranks_(splits_experts ? emitter.ranks(expert_axis) : 1),
        samples_(emitter.spec().samples),
        own_length_(emitter.spec().positions().size()),
        length_(own_length_) {
    for (int rank = 0; ranks_ > 1 && rank < emitter.ranks(context_axis); ++rank) {
      length_ = std::max(length_, emitter.positions_of(rank).size());
    }
  }

  int ranks() const { return ranks_; }
  // Of the gathered tokens. Context ranks' samples are padded with zeros to the longest.
  Index tokens() const { return ranks_ * samples_ * length_; }
  Leaves token_leaves() const { return emitter_.summation().token_leaves(length_); }

  // Dispatch. `repeatable` is as in a Step.
  Tensor gather(const Tensor& x, bool repeatable = false) const {
    if (ranks_ == 1) return x;
    Tensor own = x;
    if (own_length_ < length_) {
      own = emitter_.temporary(samples_ * length_, x.columns, x.type);
      emitter_.run(kernel::Zero{own}).repeatable = repeatable;
      emitter_.run(kernel::Copy{x.reshaped(samples_, own_length_ * x.columns), own_places(own)})
          .repeatable = repeatable;
    }
    const Tensor all = emitter_.temporary(tokens(), x.columns, x.type);
    emitter_.run(expert_axis, {Transfer::Kind::all_gather, own, all}).repeatable = repeatable;
    return all;
  }

  // Combine: this rank's tokens of the sum of all ranks' terms.
  Tensor sum(const Tensor& terms) const {
    if (ranks_ == 1) return terms;
    const Tensor padded = emitter_.temporary(samples_ * length_, terms.columns, terms.type);
    emitter_.run(expert_axis, {Transfer::Kind::reduce_scatter, terms, padded});
    if (own_length_ == length_) return padded;
    const Tensor own = emitter_.temporary(samples_ * own_length_, terms.columns, terms.type);
    emitter_.run(
        kernel::Copy{own_places(padded), own.reshaped(samples_, own_length_ * own.columns)});
    return own;
  }

 private:
  // This rank's tokens in a matrix of padded samples, as [samples, own length * features].
  Tensor own_places(const Tensor& padded) const {
    return padded.reshaped(samples_, length_ * padded.columns)
        .slice_columns({0, own_length_ * padded.columns});
  }

  Emitter& emitter_;
  int ranks_;
  Index samples_;
  Index own_length_;
  Index length_;
};

// One rank's kernels, forward and backward.
class ExpertsPass {
 public:
  ExpertsPass(Emitter& emitter, const Experts& experts)
      : emitter_(emitter),
        experts_(experts),
        exchange_(emitter, emitter.info(up_input).is_expert_parallel()),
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
    // Keeping all ranks' tokens costs little only while they are fewer than the routed rows.
    const Tensor x = exchange_.gather(emitter_.input(x_input), exchange_.ranks() > per_token_);
    gates_ = exchange_.gather(emitter_.input(gates_input)).slice_columns(own_);
    route();
    const Tensor y = y_.new_sums(x.rows, x.columns);
    for (Round& round : rounds_) {
      const auto run = [&](const Kernel& k) { emitter_.run(k).repeatable = round.is_later(); };
      round.x = emitter_.temporary(round.rows, x.columns);
      round.projected = emitter_.temporary(round.rows, up_.rows / own_.size());
      round.hidden = emitter_.temporary(round.rows, down_.columns);
      const Tensor out = y_.new_sums(round.rows, x.columns);
      emitter_.run(kernel::GatherRouted{round.routing, x, round.x}).repeatable = true;
      run(kernel::GroupedMatmul{
          {.a = round.x, .b = up_, .transpose_b = true, .out = round.projected}, round.routing});
      run(kernel::ActivateRouted{round.routing, experts_.activation, experts_.gated,
                                 round.projected, gates_, round.hidden});
      run(product(y_, {.a = round.hidden, .b = down_, .transpose_b = true, .out = out}, round));
      emitter_.run(kernel::CombineRouted{round.routing, out, y, round.is_later()});
    }
    return result(y_, y);
  }

  void backward(const Tensor& own_gradient) {
    const Tensor dy = exchange_.gather(own_gradient);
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
    const auto run = [&](const Kernel& k) { emitter_.run(k).runs_at_once = round.is_later(); };
    const auto add_to_gradient = [&](int weight, const Tensor& d_out, const Tensor& in) {
      if (!emitter_.needs_gradient(weight)) return;
      run(kernel::GroupedMatmul{weight_gradient(emitter_, weight, d_out, in), round.routing});
    };
    const Tensor d_out = emitter_.like(round.x);
    const Tensor d_hidden = emitter_.like(round.hidden);
    const Tensor d_projected = emitter_.like(round.projected);
    run(kernel::GatherRouted{round.routing, dy, d_out});
    run(kernel::GroupedMatmul{{.a = d_out, .b = down_, .out = d_hidden}, round.routing});
    add_to_gradient(down_input, d_out, round.hidden);
    run(kernel::ActivateRoutedBackward{round.routing, experts_.activation, experts_.gated, d_hidden,
                                       round.projected, gates_, d_projected, d_gates,
                                       d_gates_.grid()});
    if (dx) {
      const Tensor d_in = dx_.new_sums(round.rows, dx.columns);
      run(product(dx_, {.a = d_projected, .b = up_, .out = d_in}, round));
      run(kernel::CombineRouted{round.routing, d_in, dx, round.is_later()});
    }
    add_to_gradient(up_input, d_projected, round.x);
  }

  // A sum over the hidden features of a token's experts. Those of a gate and of a value each start
  // a leaf.
  SplitSum over_hidden(exact::SumRange range) const {
    return {emitter_, range, leaf_ > 0 ? 2 * per_token_ * divide_up(experts_.hidden, leaf_) : 0};
  }

  kernel::GroupedMatmul product(const SplitSum& sum, kernel::Matmul k, const Round& round) const {
    k.grid = sum.grid();
    if (k.grid) k.leaves = {.size = leaf_, .period = down_.columns};
    return {k, round.routing};
  }

  // It stays on the grid if a reduction among the tensor ranks is to follow.
  Tensor result(const SplitSum& sum, const Tensor& terms) const {
    const Tensor sums = exchange_.sum(terms);
    const bool is_partial =
        emitter_.ranks() > 1 && !emitter_.input_placement(up_input).extents.empty();
    return is_partial ? sums : sum.rounded(sums);
  }

  Emitter& emitter_;
  Experts experts_;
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

  std::string_view name() const override { return "experts"; }
  std::string formula() const override {
    return fmt::format("experts {} {}", static_cast<int>(experts_.activation), experts_.gated);
  }
  double flops_per_token(Index /*sequence*/) const override { return 2.0 * active_weights_; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = Placement::replicated();
    return {{whole, whole, given[up_input], given[down_input]},
            {given[up_input] == whole ? whole : Placement::partial()}};
  }

  Backward emit(Emitter& emitter) const override {
    ExpertsPass pass(emitter, experts_);
    emitter.set_output(pass.forward());
    return [pass](Emitter& /*the same*/, Tensor dy) mutable { pass.backward(dy); };
  }

 private:
  Experts experts_;
  Index active_weights_;
};

}  // namespace

std::vector<Value> Experts::operator()(const Scope& scope, const std::vector<Value>& inputs) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require(inputs.size() == 2 && tracer.info(inputs[gates_input]).type.chosen > 0,
                 "Experts take two inputs: a value, and a Router's gates");
  const Value x = inputs[x_input];
  tracer.require_activation(x);
  const ValueType gates = tracer.info(inputs[gates_input]).type;
  const auto declare = [&](Parameter::Role role, Index rows, Index columns, float deviation,
                           const std::vector<std::string>& parts) {
    Parameter stack{.name = role == Parameter::Role::experts_up ? "up.weight" : "down.weight",
                    .columns = columns,
                    .role = role,
                    .deviation = deviation,
                    .storage = Storage::trained_unless(frozen),
                    .experts = static_cast<int>(gates.features),
                    .active_experts = gates.chosen};
    for (int expert = 0; expert < stack.experts; ++expert) {
      for (const std::string& part : parts) {
        stack.parts.push_back({std::to_string(expert) + part, {stack.rows, stack.rows + rows}});
        stack.rows += rows;
      }
    }
    return tracer.declare(std::move(stack));
  };
  using Names = std::vector<std::string>;
  const Value up = declare(Parameter::Role::experts_up, hidden, x.features(), up_deviation,
                           gated ? Names{".gate", ".value"} : Names{""});
  const Value down =
      declare(Parameter::Role::experts_down, x.features(), hidden, down_deviation, {""});
  const Index active_weights = gates.chosen * (gated ? 3 : 2) * hidden * x.features();
  return {tracer.apply(std::make_shared<ExpertsOp>(*this, active_weights),
                       {x, inputs[gates_input], up, down}, x.features())};
}

}  // namespace plait
