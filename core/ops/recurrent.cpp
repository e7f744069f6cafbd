// The causal convolution and the gated delta rule. Like attention, each works on whole samples of
// some heads.

#include <fmt/format.h>

#include "core/mapped.h"
#include "core/ops/heads.h"

namespace plait {
namespace {

class RecurrentOp : public Op {
 public:
  explicit RecurrentOp(HeadShapes shapes) : shapes_(std::move(shapes)) {}

  const HeadShapes* mixes_tokens() const override { return &shapes_; }

 protected:
  Range own_heads(const Emitter& emitter) const {
    return context_rank_heads(emitter, shapes_.heads, emitter.rank(context_axis));
  }

  static kernel::Sequences sequences_of(Emitter& emitter) {
    return {emitter.spec().samples, emitter.spec().sequence,
            emitter.optional_feed(emitter.node().documents),
            emitter.optional_feed(input::recurrent_positions)};
  }

  HeadShapes shapes_;
};

// Inputs: x, the weight.
class ConvolutionOp : public RecurrentOp {
 public:
  ConvolutionOp(HeadShapes shapes, std::optional<Activation> activation)
      : RecurrentOp(std::move(shapes)), activation_(activation) {}

  std::string_view name() const override { return "convolution"; }
  std::string formula() const override {
    return fmt::format("convolution {}", activation_ ? static_cast<int>(*activation_) : -1);
  }

  Signature place(const std::vector<Placement>& given) const override {
    Signature signature = place_by_heads(shapes_, {given[0]});
    const Placement x = signature.inputs[0];
    signature.inputs.push_back(x.extents.empty() ? x : Placement::rows(x.extents));
    signature.regroups_features = true;
    return signature;
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Tensor weight = emitter.input(1);
    const Tensor sums = emitter.like(x);
    const kernel::Sequences sequences = sequences_of(emitter);
    const Tensor history =
        sequences.positions ? emitter.new_cache(weight.columns, x.columns, x.type) : Tensor{};
    for (const auto [in_x, in_weight] : runs_of(emitter)) {
      emitter.run(kernel::Convolve{sequences, x.slice_columns(in_x), weight.slice_rows(in_weight),
                                   sums.slice_columns(in_x),
                                   history ? history.slice_columns(in_x) : history});
    }
    const Tensor out = activation_ ? emitter.like(x) : sums;
    if (activation_) emitter.run(kernel::Activate{*activation_, false, sums, out});
    emitter.set_output(out);

    return [=, this](Emitter& emitter, Tensor dy) {
      const Tensor d_sums = activation_ ? emitter.like(x) : dy;
      if (activation_) emitter.run(kernel::ActivateBackward{*activation_, false, dy, sums, d_sums});
      emit_backward(emitter, {sequences, d_sums, x, weight, emitter.like(x)});
    };
  }

 private:
  // Channels that lie side by side both in this rank's x and in its tensor rank's weight.
  struct Run {
    Range in_x;
    Range in_weight;
  };

  std::vector<Run> runs_of(const Emitter& emitter) const {
    std::vector<Run> runs;
    Index end = 0;
    for (const Range run : columns_of(shapes_.output, own_heads(emitter),
                                      tensor_rank_heads(emitter, shapes_.heads))) {
      if (runs.empty() || runs.back().in_weight.end != run.begin) runs.push_back({{end, end}, run});
      runs.back().in_x.end = end += run.size();
      runs.back().in_weight.end = run.end;
    }
    return runs;
  }

  // `all` has every channel of this rank. Other context ranks' channels get terms of zero.
  void emit_backward(Emitter& emitter, const kernel::ConvolveBackward& all) const {
    const kernel::Sequences& sequences = all.sequences;
    const Index width = all.weight.columns;
    Tensor terms;
    if (emitter.needs_gradient(1)) {
      terms =
          emitter.temporary(sequences.samples * sequences.chunks(), all.weight.size(), DType::f32);
      if (all.x.columns < all.weight.rows) emitter.run(kernel::Zero{terms});
    }
    for (const auto [in_x, in_weight] : runs_of(emitter)) {
      emitter.run(kernel::ConvolveBackward{
          sequences, all.out_gradient.slice_columns(in_x), all.x.slice_columns(in_x),
          all.weight.slice_rows(in_weight), all.x_gradient.slice_columns(in_x),
          terms ? terms.slice_columns({in_weight.begin * width, in_weight.end * width}) : terms});
    }
    emitter.add_gradient(0, all.x_gradient);
    if (!terms) return;
    emitter.run(kernel::ColumnSum{.x = terms,
                                  .out = emitter.parameter_gradient(1).reshaped(1, terms.columns),
                                  .grid = emitter.gradient_grid(1, sequences.chunks())});
  }

  std::optional<Activation> activation_;
};

// Inputs: the queries, keys and values side by side, the decays' logarithms, and beta.
class DeltaRuleOp : public RecurrentOp {
 public:
  using RecurrentOp::RecurrentOp;

  std::string_view name() const override { return "delta_rule"; }
  std::string formula() const override {
    return fmt::format("delta_rule {} {}", shapes_.heads, key_size());
  }
  // The recurrence's three products with the state.
  double flops_per_token(Index /*sequence*/) const override {
    return 6.0 * shapes_.heads * key_size() * shapes_.output[0].size;
  }

  Signature place(const std::vector<Placement>& given) const override {
    return place_by_heads(shapes_, given);
  }

  Backward emit(Emitter& emitter) const override {
    const Range own = own_heads(emitter);
    const auto operands = [runs = columns_of(shapes_.inputs[0], own, own)](
                              const Tensor& qkv, const Tensor& log_decay, const Tensor& beta) {
      return kernel::DeltaOperands{qkv.slice_columns(runs[0]), qkv.slice_columns(runs[1]),
                                   qkv.slice_columns(runs[2]), log_decay, beta};
    };
    kernel::DeltaRule rule{sequences_of(emitter), own.size(),
                           operands(emitter.input(0), emitter.input(1), emitter.input(2))};
    const Index state_rows = rule.value_heads() * rule.key_size();
    if (emitter.spec().is(Mode::decoding)) {
      rule.states = emitter.new_cache(state_rows, rule.value_size(), DType::f32);
    } else if (emitter.spec().is(Mode::training) && emitter.output_info().needs_gradient) {
      const Index chunks = rule.sequences.samples * rule.sequences.chunks();
      rule.chunk_states = emitter.temporary(chunks * state_rows, rule.value_size(), DType::f32);
    }
    rule.out = emitter.like(rule.x.v);
    emitter.run(rule);
    emitter.set_output(std::exchange(rule.out, {}));

    return [=](Emitter& emitter, Tensor dy) {
      const auto dx = tabulated(3, [&](int input) { return emitter.like(emitter.input(input)); });
      emitter.run(kernel::DeltaRuleBackward{rule, dy, operands(dx[0], dx[1], dx[2])});
      // Last input first, so that gradients add in the same order with and without all-to-alls.
      for (const int input : {2, 1, 0}) emitter.add_gradient(input, dx[input]);
    };
  }

 private:
  Index key_size() const { return shapes_.inputs[0][0].size; }
};

}  // namespace

Value CausalConvolution::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  const int heads = count_heads(x, head_sizes);
  tracer.require(width >= 1 && width <= 64, "its width must be from 1 to 64");
  const Value weight = tracer.declare({.name = "weight",
                                       .rows = x.features(),
                                       .columns = width,
                                       .role = Parameter::Role::table,
                                       .deviation = deviation,
                                       .storage = Storage::in_fp32(frozen)},
                                      /*placed_by_use=*/true);
  const HeadColumns columns = mapped(head_sizes, [](Index size) { return HeadRun{size}; });
  return tracer.apply(
      std::make_shared<ConvolutionOp>(HeadShapes{heads, {columns}, columns}, activation),
      {x, weight}, x.features());
}

std::vector<Value> GatedDeltaRule::operator()(const Scope& scope,
                                              const std::vector<Value>& inputs) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require(key_heads > 0 && value_heads > 0 && value_heads % key_heads == 0,
                 "its value heads must be a multiple of its key heads");
  tracer.require(key_size >= 1 && key_size <= 1024 && value_size >= 1 && value_size <= 1024,
                 "its heads' sizes must be from 1 to 1,024");
  const Index values = Index{value_heads} * value_size;
  const Index features = Index{2} * key_heads * key_size + values;
  tracer.require(inputs.size() == 3 && inputs[0].features() == features &&
                     inputs[1].features() == value_heads && inputs[2].features() == value_heads,
                 fmt::format("it takes three inputs, of {0}, {1} and {1} features: the queries, "
                             "keys and values, the decays' logarithms, and beta",
                             features, value_heads));
  tracer.require_activation(inputs[0]);
  const HeadRun value = {values / key_heads};
  const HeadColumns numbers = {{value_heads / key_heads}};
  const HeadShapes shapes = {
      key_heads, {{{key_size}, {key_size}, value}, numbers, numbers}, {value}};
  return {tracer.apply(std::make_shared<DeltaRuleOp>(shapes),
                       {inputs[0], in_fp32(inputs[1]), in_fp32(inputs[2])}, values)};
}

}  // namespace plait
