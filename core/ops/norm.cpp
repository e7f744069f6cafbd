#include <algorithm>

#include <fmt/core.h>

#include "core/ops/local_heads.h"

namespace plait {
namespace {

// Inputs: x, the weight, and perhaps the bias.
class NormOp : public Op {
 public:
  explicit NormOp(const Norm& norm) : norm_(norm) {}

  std::string_view name() const override { return "norm"; }
  std::string formula() const override {
    return fmt::format("norm {} {} {} {}", static_cast<int>(norm_.kind), norm_.epsilon,
                       norm_.head_size, norm_.one_plus_weight);
  }

  Signature place(const std::vector<Placement>& given) const override {
    std::vector<Placement> inputs(given.size(), Placement::replicated());
    inputs[0] = has_whole_heads(given[0]) ? given[0] : with_whole_rows(given[0]);
    return {inputs, {inputs[0]}, /*regroups_features=*/norm_.head_size > 0};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = by_head(emitter.input(0));
    const kernel::Normalize forward{.kind = norm_.kind,
                                    .epsilon = norm_.epsilon,
                                    .x = x,
                                    .weight = gain(emitter),
                                    .bias = emitter.input(2),
                                    .out = by_head(emitter.new_output()),
                                    .statistics = emitter.temporary(x.rows, 2, DType::f32)};
    emitter.run(forward);

    return [=, this](Emitter& emitter, Tensor dy) {
      const Tensor dx = emitter.like(dy);
      const Tensor residual = emitter.may_share_roundings() ? emitter.take_gradient(0) : Tensor{};
      const Index rows_per_token = emitter.info(0).type.features / x.columns;
      emitter.run(kernel::NormalizeBackward{
          .kind = forward.kind,
          .out_gradient = by_head(dy),
          .x = x,
          .weight = forward.weight,
          .statistics = forward.statistics,
          .residual_gradient = by_head(residual),
          .x_gradient = by_head(dx),
          .weight_gradient = emitter.parameter_gradient(1),
          .bias_gradient = emitter.parameter_gradient(2),
          .grid = emitter.gradient_grid(1, rows_per_token * emitter.spec().sequence)});
      emitter.add_gradient(0, dx);
    };
  }

 private:
  Tensor gain(Emitter& emitter) const {
    const Tensor weight = emitter.input(1);
    if (!norm_.one_plus_weight) return weight;
    const Tensor ones = emitter.constant({weight.type, std::vector<float>(weight.columns, 1)});
    const Tensor sum = emitter.like(weight);
    emitter.run(kernel::Sum{.x = weight, .bias = ones, .out = sum}).repeatable = true;
    return sum;
  }

  bool has_whole_heads(const Placement& placement) const {
    const auto is_whole = [&](Range run) {
      return run.begin % norm_.head_size == 0 && run.end % norm_.head_size == 0;
    };
    return norm_.head_size > 0 && std::ranges::all_of(placement.extents, [&](const Extents& runs) {
             return std::ranges::all_of(runs, is_whole);
           });
  }

  // With a row for each head of each token, if heads are normalised apart.
  Tensor by_head(const Tensor& x) const {
    return x && norm_.head_size > 0 ? x.reshaped(x.size() / norm_.head_size, norm_.head_size) : x;
  }

  Norm norm_;
};

}  // namespace

Value Norm::operator()(const Scope& scope, Value x) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require_activation(x);
  tracer.require(head_size == 0 || (head_size > 0 && x.features() % head_size == 0),
                 fmt::format("its input's {} features are no whole number of heads of {}",
                             x.features(), head_size));
  const auto declare = [&](const char* name, float value) {
    return tracer.declare({.name = name,
                           .rows = 1,
                           .columns = head_size > 0 ? head_size : x.features(),
                           .is_vector = true,
                           .mean = value,
                           .frozen = frozen});
  };
  std::vector inputs = {x, declare("weight", one_plus_weight ? 0 : 1)};
  if (kind == NormKind::layer && bias) inputs.push_back(declare("bias", 0));
  return tracer.apply(std::make_shared<NormOp>(*this), inputs, x.features());
}

Value QkNorm::operator()(const Scope& scope, Value qkv) const {
  require_qkv(qkv, heads);
  const Index keys = Index{heads.key_values} * heads.size;
  const std::vector<Value> parts = split(qkv, {Index{heads.queries} * heads.size, keys, keys});
  Norm each_head = norm;
  each_head.head_size = heads.size;
  return concat({scope.call("queries", each_head, parts[0]),
                 scope.call("keys", each_head, parts[1]), parts[2]});
}

}  // namespace plait
