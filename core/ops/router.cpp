#include <tuple>

#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/arithmetic.h"
#include "core/ops/linear.h"
#include "core/ops/rewrites.h"
#include "core/ops/sums.h"

namespace plait {
namespace {

using Gate = kernel::ChooseExperts::Gate;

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
      const Tensor dy = emitter.cast(wide, x.type);
      if (emitter.needs_gradient(0)) {
        const Tensor dx = emitter.like(x);
        emitter.run(kernel::Matmul{.a = dy, .b = weight, .out = dx});
        emitter.add_gradient(0, dx);
      }
      if (emitter.needs_gradient(1)) emitter.run(weight_gradient(emitter, 1, dy, x));
    };
  }

 private:
  Index weights_;
};

// Has every tensor rank hold all tokens, so that the probabilities' users share one all-gather.
class ReplicateOp : public Op {
 public:
  std::string_view name() const override { return "replicate"; }
  Signature place(const std::vector<Placement>& given) const override {
    return {std::vector(given.size(), Placement::replicated()), {Placement::replicated()}};
  }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(emitter.input(0));
    return [](Emitter& emitter, Tensor dy) { emitter.add_gradient(0, dy); };
  }
};

// From probabilities to gates. Its second input, if it has one, is the choice bias.
class ChooseExpertsOp : public ReplicateOp {
 public:
  // `columns` are this router's in input::choices.
  ChooseExpertsOp(const Router& router, Gate gate, Range columns, ChoiceLog log = ChoiceLog::none)
      : router_(router), gate_(gate), columns_(columns), log_(log) {}

  std::shared_ptr<const Op> with(ChoiceLog log) const {
    return std::make_shared<ChooseExpertsOp>(router_, gate_, columns_, log);
  }

  std::string_view name() const override { return "choose_experts"; }
  std::string formula() const override {
    return fmt::format("{} {} {} {} {}", name(), router_.per_token, static_cast<int>(gate_),
                       router_.groups, router_.groups_per_token);
  }
  bool has_gradient() const override { return gate_ != Gate::one; }

  Backward emit(Emitter& emitter) const override {
    const kernel::ChooseExperts forward{emitter.input(0),        router_.per_token, gate_,
                                        emitter.new_output(),    ranked(emitter),   router_.groups,
                                        router_.groups_per_token};
    emitter.run(forward);
    if (log_ == ChoiceLog::record && gate_ == Gate::one) {
      emitter.run(kernel::Copy{forward.gates, logged(emitter)});
    }

    return [forward](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(dy);
      emitter.run(kernel::ChooseExpertsBackward{forward, dy, dx});
      emitter.add_gradient(0, dx);
    };
  }

 private:
  Tensor logged(Emitter& emitter) const {
    return emitter.feed(input::choices).slice_columns(columns_);
  }

  // The probabilities with the choice bias, and with a lead for the experts that a log favours.
  // Null if there is neither.
  Tensor ranked(Emitter& emitter) const {
    kernel::Sum sum{.x = emitter.input(0), .bias = emitter.input(1)};
    if (log_ == ChoiceLog::follow && emitter.spec().is(Mode::training)) {
      sum.residual = emitter.like(sum.x);
      emitter.run(kernel::Multiply{.x = sum.x, .y = logged(emitter), .out = sum.residual});
    }
    if (!sum.bias && !sum.residual) return {};
    sum.out = emitter.like(sum.x);
    emitter.run(sum);
    return sum.out;
  }

  Router router_;
  Gate gate_;
  Range columns_;
  ChoiceLog log_;
};

// Adds the rows of its input, which are whole numbers, to a histogram.
class HistogramOp : public Op {
 public:
  explicit HistogramOp(int index) : index_(index) {}

  std::string_view name() const override { return "histogram"; }
  bool runs_in(Mode mode) const override { return mode == Mode::training; }
  Signature place(const std::vector<Placement>& given) const override { return {given, {}}; }

  Backward emit(Emitter& emitter) const override {
    emitter.run(kernel::ColumnSum{.x = emitter.input(0),
                                  .out = emitter.histogram(index_),
                                  .grid = {.steps_per_unit = 1, .limit = 0x1p40F}});
    return [](Emitter& /*emitter*/, Tensor /*none*/) {};
  }

 private:
  int index_;
};

Index experts_so_far(const Graph& graph) {
  Index experts = 0;
  for (const Histogram& load : graph.histograms) experts += load.bins;
  return experts;
}

void require_groups(const Tracer& tracer, const Router& router) {
  const auto [experts, groups, chosen] =
      std::tie(router.experts, router.groups, router.groups_per_token);
  constexpr int most = kernel::ChooseExperts::most_groups;
  tracer.require(
      groups == 1 || (groups > 1 && groups <= most && experts % groups == 0 && experts > groups),
      fmt::format("its {} experts cannot form {} groups. Use at most {} equal ones, of "
                  "at least two experts",
                  experts, groups, most));
  tracer.require(chosen >= 1 && chosen <= groups && router.per_token <= experts / groups * chosen,
                 fmt::format("it cannot choose {} experts from {} of {} groups of {}",
                             router.per_token, chosen, groups, experts / groups));
}

}  // namespace

Value Router::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require_activation(x);
  tracer.require(per_token >= 1 && per_token <= experts,
                 fmt::format("it chooses {} of {} experts. Choose at least one, and at most all",
                             per_token, experts));
  require_groups(tracer, *this);
  const Value weight = tracer.declare({.name = "weight",
                                       .rows = experts,
                                       .columns = x.features(),
                                       .role = Parameter::Role::table,
                                       .deviation = deviation,
                                       .storage = Storage::trained_unless(frozen)});
  const auto declare_bias = [&](const char* name, bool is_frozen) {
    return tracer.declare({.name = name,
                           .rows = 1,
                           .columns = experts,
                           .role = Parameter::Role::vector,
                           .storage = Storage::in_fp32(is_frozen)});
  };
  const ValueType by_expert{experts, DType::f32};
  const auto replicated = [&](Value value, const ValueType& type) {
    return tracer.apply(std::make_shared<ReplicateOp>(), {value}, type);
  };
  Value scores = tracer.apply(std::make_shared<ScoreExpertsOp>(experts * x.features()), {x, weight},
                              by_expert);
  if (bias) {
    scores =
        tracer.apply(std::make_shared<BiasOp>(), {scores, declare_bias("bias", frozen)}, by_expert);
  }
  const Value whole = replicated(sigmoid ? scores : softmax(scores), by_expert);
  std::vector operands = {sigmoid ? activate(whole, Activation::sigmoid) : whole};
  // The probabilities, scaled so that they add up to 1.
  const Value shares = sigmoid ? softmax(activate(whole, Activation::log_sigmoid)) : whole;
  Histogram histogram{"expert_load", experts};
  if (choice_bias) {
    operands.push_back(declare_bias("choice.bias", /*is_frozen=*/true));
    histogram.balance = {tracer.info(weight).index, tracer.info(operands.back()).index};
  }
  const Range columns = Range{0, experts}.shifted(experts_so_far(tracer.graph()));
  const auto choose = [&](Gate gate, const ValueType& type) {
    return tracer.apply(std::make_shared<ChooseExpertsOp>(*this, gate, columns), operands, type);
  };

  // The load is counted by sample, so that no layout changes it. Choosing a second time, with gates
  // of 1, costs less than another kind of kernel that would count the real ones.
  const Value load = sum_by_sample(choose(Gate::one, by_expert));
  std::vector<Histogram>& histograms = tracer.graph().histograms;
  tracer.apply_multi(std::make_shared<HistogramOp>(histograms.size()), {load}, {});
  histograms.push_back(histogram);
  tracer.routers().push_back({shares, by_token(load), per_token});

  const Gate gate = normalized ? Gate::normalized : Gate::probability;
  const ValueType of_gates = {.features = experts, .element = DType::f32, .chosen = per_token};
  if (scale == 1 && !expert_scales) return choose(gate, of_gates);
  Value gates = choose(gate, by_expert) * scale;
  if (expert_scales) {
    gates = gates * scope.call("scales", Vector{.features = experts, .mean = 1, .frozen = frozen});
  }
  return replicated(gates, of_gates);
}

void attach_choice_log(Graph& graph, ChoiceLog log) {
  if (log == ChoiceLog::none || graph.histograms.empty()) return;
  graph.declare(Input{input::choices.name, {experts_so_far(graph), DType::f32}});
  for (Node& node : graph.nodes) {
    if (const auto* op = dynamic_cast<const ChooseExpertsOp*>(node.op.get()))
      node.op = op->with(log);
  }
}

}  // namespace plait
