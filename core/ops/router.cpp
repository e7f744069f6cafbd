#include "core/ops/router.h"

#include <numeric>

#include <fmt/core.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

using Gate = kernel::ChooseExperts::Gate;

Tensor logged_choices(Emitter& emitter, int router) {
  Range columns;
  for (int earlier = 0; earlier <= router; ++earlier) {
    columns = {columns.end, columns.end + emitter.graph().histograms[earlier].bins};
  }
  return emitter.feed(input::choices).slice_columns(columns);
}

// What the router ranks its experts by. Left out if that is the probabilities, its first input.
Tensor ranked(Emitter& emitter, int router) {
  if (emitter.graph().choice_log != ChoiceLog::follow || !emitter.spec().is(Mode::training))
    return {};
  const Tensor probabilities = emitter.input(0);
  const Tensor lead = emitter.like(probabilities);
  const Tensor sum = emitter.like(probabilities);
  emitter.run(
      kernel::Multiply{.x = probabilities, .y = logged_choices(emitter, router), .out = lead});
  emitter.run(kernel::Sum{.x = probabilities, .residual = lead, .out = sum});
  return sum;
}

// x Wᵀ, in fp32 whatever the run's precision. Inputs: x, the weight.
class ScoreExpertsOp : public Op {
 public:
  explicit ScoreExpertsOp(Index weights) : weights_(weights) {}

  std::string_view name() const override { return "score_experts"; }
  double flops_per_token(Index /*sequence*/) const override { return 2.0 * weights_; }

  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = with_whole_rows(given[0]);
    return {{whole, Placement::replicated()}, {whole}};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Tensor weight = emitter.input(1);
    emitter.run(
        kernel::Matmul{.a = x, .b = weight, .transpose_b = true, .out = emitter.new_output()});

    return [=](Emitter& emitter, Tensor wide) {
      const Tensor dy = wide.type == x.type ? wide : emitter.temporary(wide.rows, wide.columns);
      if (dy != wide) emitter.run(kernel::Copy{wide, dy});
      if (emitter.needs_gradient(0)) {
        const Tensor dx = emitter.like(x);
        emitter.run(kernel::Matmul{.a = dy, .b = weight, .out = dx});
        emitter.add_gradient(0, dx);
      }
      if (emitter.needs_gradient(1)) {
        emitter.run(weight_gradient(emitter, 1, dy, x, emitter.token_rows(emitter.info(0)).begin));
      }
    };
  }

 private:
  Index weights_;
};

// From probabilities to gates.
class ChooseExpertsOp : public Op {
 public:
  ChooseExpertsOp(int router, int count, Gate gate) : router_(router), count_(count), gate_(gate) {}

  std::string_view name() const override { return "choose_experts"; }
  std::string formula() const override {
    return fmt::format("{} {} {}", name(), count_, static_cast<int>(gate_));
  }

  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{Placement::replicated()}, {Placement::replicated()}};
  }

  Backward emit(Emitter& emitter) const override {
    const kernel::ChooseExperts forward{emitter.input(0), count_, gate_, emitter.new_output(),
                                        ranked(emitter, router_)};
    emitter.run(forward);

    return [forward](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(dy);
      emitter.run(kernel::ChooseExpertsBackward{forward, dy, dx});
      emitter.add_gradient(0, dx);
    };
  }

 private:
  int router_;
  int count_;
  Gate gate_;
};

// Counts a router's choices in training, and adds its part of the balance loss. Input: the
// probabilities. The counts are by sample, so that no layout changes them. It chooses again, with
// gates of 1, which costs less than another kind of kernel that would count the router's own.
class BalanceOp : public Op {
 public:
  BalanceOp(int router, int per_token) : router_(router), per_token_(per_token) {}

  std::string_view name() const override { return "balance"; }

  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{Placement::replicated()}, {}};
  }

  Backward emit(Emitter& /*emitter*/) const override {
    return [this](Emitter& emitter, Tensor /*none*/) {
      const Tensor probabilities = emitter.input(0);
      const Tensor chosen = emitter.like(probabilities);
      const Tensor counts = emitter.temporary(emitter.spec().samples, chosen.columns, DType::f32);
      emitter.run(kernel::ChooseExperts{probabilities, per_token_, Gate::one, chosen,
                                        ranked(emitter, router_)});
      if (emitter.graph().choice_log == ChoiceLog::record) {
        emitter.run(kernel::Copy{chosen, logged_choices(emitter, router_)});
      }
      emitter.run(kernel::EmbedBackward{emitter.feed(input::samples), 0, chosen, counts,
                                        /*accumulate=*/false});
      emitter.run(kernel::ColumnSum{.x = counts,
                                    .out = emitter.histogram(router_),
                                    .grid = {.steps_per_unit = 1, .limit = 0x1p40F}});
      if (emitter.graph().balance_loss > 0) add_loss(emitter, of_whole_samples(emitter, counts));
    };
  }

 private:
  static Tensor of_whole_samples(Emitter& emitter, const Tensor& counts) {
    if (emitter.ranks(context_axis) == 1) return counts;
    const Tensor sums = emitter.like(counts);
    emitter.run(context_axis, {Transfer::Kind::all_reduce, counts, sums});
    return sums;
  }

  // The weights divide by the sample's length twice: once for f, and once for P.
  void add_loss(Emitter& emitter, const Tensor& counts) const {
    const Graph& graph = emitter.graph();
    const Tensor probabilities = emitter.input(0);
    const Tensor by_token = emitter.like(probabilities);
    emitter.run(kernel::Embed{emitter.feed(input::samples), 0, counts, by_token});
    const auto times_counts = [&](const Tensor& x) {
      const float factor =
          graph.balance_loss * counts.columns / per_token_ / graph.histograms.size();
      const Tensor out = emitter.like(x);
      emitter.run(kernel::Multiply{x, by_token, factor, out});
      return out;
    };
    const Tensor weights = emitter.needs_gradient(0) ? emitter.like(probabilities) : Tensor{};
    emitter.run(kernel::WeightedSum{times_counts(probabilities), emitter.feed(input::pair_weights),
                                    emitter.metric(graph.metrics.size() - 1), weights,
                                    emitter.loss_grid()});
    if (weights) emitter.add_gradient(0, times_counts(weights));
  }

  int router_;
  int per_token_;
};

}  // namespace

Value Router::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require_activation(x);
  tracer.require(per_token >= 1 && per_token <= experts,
                 fmt::format("it chooses {} of {} experts. Choose at least one, and at most all",
                             per_token, experts));
  const Value weight = tracer.declare({.name = "weight",
                                       .rows = experts,
                                       .columns = x.features(),
                                       .deviation = deviation,
                                       .frozen = frozen,
                                       .is_table = true});
  const Value probabilities =
      softmax(tracer.apply(std::make_shared<ScoreExpertsOp>(experts * x.features()), {x, weight},
                           ValueType{experts, DType::f32}));

  Graph& graph = tracer.graph();
  graph.declare(input::samples);
  graph.declare(input::pair_weights);
  const auto router = static_cast<int>(graph.histograms.size());
  tracer.apply_multi(std::make_shared<BalanceOp>(router, per_token), {probabilities}, {});
  graph.histograms.push_back({"expert_load", experts});
  return tracer.apply(std::make_shared<ChooseExpertsOp>(
                          router, per_token, normalized ? Gate::normalized : Gate::probability),
                      {probabilities},
                      ValueType{.features = experts, .element = DType::f32, .chosen = per_token});
}

void add_balance_loss(Graph& graph, float coefficient) {
  if (coefficient == 0 || graph.histograms.empty()) return;
  graph.balance_loss = coefficient;
  graph.declare(Metric{"balance_loss"});
}

void add_choice_log(Graph& graph, ChoiceLog log) {
  if (log == ChoiceLog::none || graph.histograms.empty()) return;
  graph.choice_log = log;
  Input choices = input::choices;
  for (const Histogram& load : graph.histograms) choices.type.features += load.bins;
  graph.declare(choices);
}

}  // namespace plait
