#include <fmt/core.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/ops/arithmetic.h"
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
  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{Placement::replicated()}, {Placement::replicated()}};
  }

  Backward emit(Emitter& emitter) const override {
    emitter.set_output(emitter.input(0));
    return [](Emitter& emitter, Tensor dy) { emitter.add_gradient(0, dy); };
  }
};

// From probabilities to gates.
class ChooseExpertsOp : public ReplicateOp {
 public:
  // `columns` are this router's in input::choices.
  ChooseExpertsOp(int count, Gate gate, Range columns, ChoiceLog log = ChoiceLog::none)
      : count_(count), gate_(gate), columns_(columns), log_(log) {}

  std::shared_ptr<const Op> with(ChoiceLog log) const {
    return std::make_shared<ChooseExpertsOp>(count_, gate_, columns_, log);
  }

  std::string_view name() const override { return "choose_experts"; }
  std::string formula() const override {
    return fmt::format("{} {} {}", name(), count_, static_cast<int>(gate_));
  }
  bool has_gradient() const override { return gate_ != Gate::one; }

  Backward emit(Emitter& emitter) const override {
    const bool follows = log_ == ChoiceLog::follow && emitter.spec().is(Mode::training);
    const kernel::ChooseExperts forward{emitter.input(0), count_, gate_, emitter.new_output(),
                                        follows ? favoured(emitter) : Tensor{}};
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

  Tensor favoured(Emitter& emitter) const {
    const Tensor probabilities = emitter.input(0);
    const Tensor lead = emitter.like(probabilities);
    const Tensor sum = emitter.like(probabilities);
    emitter.run(kernel::Multiply{.x = probabilities, .y = logged(emitter), .out = lead});
    emitter.run(kernel::Sum{.x = probabilities, .residual = lead, .out = sum});
    return sum;
  }

  int count_;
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
                                       .role = Parameter::Role::table,
                                       .deviation = deviation,
                                       .storage = Storage::trained_unless(frozen)});
  const ValueType by_expert{experts, DType::f32};
  const Value scores = tracer.apply(std::make_shared<ScoreExpertsOp>(experts * x.features()),
                                    {x, weight}, by_expert);
  const Value probabilities =
      tracer.apply(std::make_shared<ReplicateOp>(), {softmax(scores)}, by_expert);
  const Range columns = Range{0, experts}.shifted(experts_so_far(tracer.graph()));
  const auto choose = [&](Gate gate, const ValueType& type) {
    return tracer.apply(std::make_shared<ChooseExpertsOp>(per_token, gate, columns),
                        {probabilities}, type);
  };

  // The load is counted by sample, so that no layout changes it. Choosing a second time, with gates
  // of 1, costs less than another kind of kernel that would count the real ones.
  const Value load = sum_by_sample(choose(Gate::one, by_expert));
  std::vector<Histogram>& histograms = tracer.graph().histograms;
  tracer.apply_multi(std::make_shared<HistogramOp>(histograms.size()), {load}, {});
  histograms.push_back({"expert_load", experts});
  tracer.routers().push_back({probabilities, by_token(load), per_token});
  return choose(normalized ? Gate::normalized : Gate::probability,
                {.features = experts, .element = DType::f32, .chosen = per_token});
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
